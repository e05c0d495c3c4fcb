/* `varden train` and `varden predict` on files of rows that are made up here. */
#include <dirent.h>
#include <jansson.h>
#include <string.h>

#include "common/philox.h"
#include "tests/support/folder.h"
#include "tests/support/process.h"

enum { TRAINING_ROWS = 1500, TEST_ROWS = 600 };

typedef struct {
    test_folder *folder;
    test_process process;
    json_t *result;
    const char *out;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    f->out = test_folder_file(f->folder, "a model");
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    test_process_end(&f->process);
    json_decref(f->result);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

/* Writes the row of that class, from three numbers in [0, 1). */
typedef void row_writer(FILE *to, int class, const double *random);

/* The rows are sorted by class. */
static const char *make_file(fixture *f, const char *name, const char *header, row_writer *write,
                             int rows, int classes)
{
    char *text;
    size_t size;
    FILE *to = open_memstream(&text, &size);
    vd_philox_reader reader = {vd_philox_keyed((uint64_t)rows, "rows")};
    fputs(header, to);
    for (int i = 0; i < rows; i++) {
        double random[3];
        for (size_t j = 0; j < VD_COUNT(random); j++)
            random[j] = vd_philox_unit(&reader);
        write(to, i * classes / rows, random);
    }
    fclose(to);
    const char *path = test_folder_write(f->folder, name, text, size);
    free(text);
    return path;
}

static const char *run(fixture *f, int status, test_stream stream, const char *const *words)
{
    test_process_start(&f->process, NULL, words);
    test_process_expect(&f->process, status);
    return test_process_output(&f->process, stream);
}

/* Returns the final digest. */
static const char *train(fixture *f, const char *const *words)
{
    json_decref(f->result);
    f->result = json_loads(run(f, 0, TEST_STDOUT, words), 0, NULL);
    const char *digest = json_string_value(json_object_get(f->result, "final_digest"));
    assert_non_null(digest);
    return vd_arena_strdup(f->folder->arena, digest);
}

static double result(const fixture *f, const char *key)
{
    json_t *value = json_object_get(f->result, key);
    assert_non_null(value);
    return json_number_value(value);
}

/* The predictions for a test file must be the ones that training scored. */
static void check_predictions(fixture *f, const char *path, const char *const *labels, int classes)
{
    const char *line = run(f, 0, TEST_STDOUT, WORDS("predict", "--model", f->out, "--data", path));
    int rows = 0, correct = 0;
    for (; *line && rows < TEST_ROWS; line = strchr(line, '\n') + 1, rows++) {
        const char *label = labels[rows * classes / TEST_ROWS];
        correct += !strncmp(line, label, strlen(label));
    }
    assert_int_equal(rows, TEST_ROWS);
    assert_string_equal(line, "");
    assert_near((double)correct / TEST_ROWS, result(f, "test_accuracy"), 1e-6);
}

/* Neither the colour nor the size says anything alone, and a tenth of the noise is missing. */
static void write_crossed(FILE *to, int class, const double *random)
{
    bool is_red = random[0] < 0.5;
    fprintf(to, "%s,%.3f,", is_red ? "red" : "blue", 1000 * (random[1] + (is_red == class)));
    if (random[2] > 0.1)
        fprintf(to, "%.3f", random[2]);
    fputs(class ? ",\"yes, \"\"sure\"\"\"\n" : ",=1+1\n", to);
}

static void wide_deep_learns_a_crossing_alike_on_any_cluster(void **state)
{
    fixture *f = *state;
    const char *data =
        make_file(f, "train.csv.gz", "colour,size,noise,answer\n", write_crossed, TRAINING_ROWS, 2);
    const char *test = make_file(f, "test.csv", "", write_crossed, TEST_ROWS, 2);
#define CROSSED                                                                                    \
    "train", "--model=wide-deep", "--data", data, "--label=answer", "--steps=100", "--batch=32",   \
        "--replicas=2", "--json", "--out", f->out
    const char *alone = train(f, WORDS(CROSSED, "--ps=1", "--workers=1"));
    assert_null(json_object_get(f->result, "test_accuracy"));
    assert_string_equal(train(f, WORDS(CROSSED, "--ps=3", "--workers=2", "--test", test)), alone);
    assert_true(result(f, "test_accuracy") > 0.9);
    assert_true(result(f, "test_auc") > 0.95);
    assert_true(result(f, "test_loss") < 0.3 && result(f, "loss") < 0.3);
    check_predictions(f, test, WORDS("'=1+1,", "\"yes, \"\"sure\"\"\","), 2);
}

/* One telling word in a large vocabulary, and one that tells nothing. */
static void write_words(FILE *to, int class, const double *random)
{
    fprintf(to, "%d %d:1 %d:%.2f\n", class - 1, 100000 * class + (int)(20 * random[0]),
            900000 + (int)(50 * random[1]), random[2]);
}

static int count_checkpoints(const char *folder)
{
    DIR *files = opendir(folder);
    assert_non_null(files);
    int count = 0;
    for (const struct dirent *file; (file = readdir(files));)
        count += strstr(file->d_name, ".index") != NULL;
    closedir(files);
    return count;
}

static void linear_learns_three_classes_from_libsvm(void **state)
{
    fixture *f = *state;
    const char *data = make_file(f, "train.svm", "", write_words, TRAINING_ROWS, 3);
    const char *test = make_file(f, "test.svm", "", write_words, TEST_ROWS, 3);
#define LIBSVM                                                                                     \
    "train", "--model=linear", "--data", data, "--test", test, "--ps=1", "--workers=1", "--json",  \
        "--out", f->out
    train(f, WORDS(LIBSVM, "--steps=0"));
    assert_near(result(f, "test_auc"), 0.5, 1e-9);
    train(f, WORDS(LIBSVM, "--steps=30", "--mode=async"));
    assert_true(result(f, "test_accuracy") > 0.98 && result(f, "test_auc") > 0.99);
    assert_int_equal(count_checkpoints(f->out), 1);
    check_predictions(f, test, WORDS("-1,", "0,", "1,"), 3);
}

static void a_bad_test_file_or_folder_starts_nothing(void **state)
{
    fixture *f = *state;
    const char *data = test_folder_write(f->folder, "train.csv", "1,a\n2,b\n", 8);
    const char *test = test_folder_write(f->folder, "test.csv", "1,a\n2,b.\n", 9);
#define TINY "train", "--model=linear", "--data", data, "--label=2"
    const char *said = run(f, 1, TEST_STDERR, WORDS(TINY, "--test", test));
    assert_contains(said, "test.csv:2: the label 'b.' is not one that training saw");
    assert_null(strstr(said, "Training on"));
    assert_contains(run(f, 1, TEST_STDERR, WORDS(TINY, "--out", test)), "test.csv is not a folder");
    test_folder_write(f->folder, "model.json", "{}", 2);
    assert_contains(run(f, 1, TEST_STDERR, WORDS(TINY, "--out", f->folder->path)),
                    "it would replace a file");
    assert_contains(run(f, 1, TEST_STDERR, WORDS("train", "--data", data)), "give --model linear");
}

/* The folder was trained on rows like those of `write_crossed`. */
static void a_model_of_version_1_still_predicts(void **state)
{
    fixture *f = *state;
    const char *model =
        vd_arena_format(f->folder->arena, "%s/tests/cluster/model_v1", getenv("VARDEN_SOURCE"));
    const char rows[] = "size;colour;noise\n1500;red;\n1500;blue;0,5\n300;green;1\n";
    const char *path = test_folder_write(f->folder, "rows.csv", rows, strlen(rows));
    const char *line =
        run(f, 0, TEST_STDOUT, WORDS("predict", "--model", model, "--data", path, "--all"));
    assert_contains(line, "prediction,'=1+1,\"yes, \"\"sure\"\"\"\n");
    static const double wanted[] = {0.999866, 0.000146636, 0.666365};
    for (size_t i = 0; i < VD_COUNT(wanted); i++) {
        line = strchr(line, '\n') + 1;
        const char *comma = memrchr(line, ',', strcspn(line, "\n"));
        assert_non_null(comma);
        assert_near(strtod(comma + 1, NULL), wanted[i], 1e-4);
    }

    path = test_folder_write(f->folder, "new.csv", "RED,1,1\npink,1,1\n", 17);
    assert_contains(run(f, 0, TEST_STDERR, WORDS("predict", "--model", model, "--data", path)),
                    "a value that training never saw in 1 of 2 rows, first in row 2");
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(wide_deep_learns_a_crossing_alike_on_any_cluster),
        TEST(linear_learns_three_classes_from_libsvm),
        TEST(a_bad_test_file_or_folder_starts_nothing),
        TEST(a_model_of_version_1_still_predicts),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
