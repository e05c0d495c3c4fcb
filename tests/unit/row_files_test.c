/* From the bytes of a user's file to a model's input. */
#include <math.h>
#include <unistd.h>

#include "common/hash.h"
#include "deploy/tabular/scoring.h"
#include "deploy/tabular/spool.h"
#include "deploy/tabular/survey.h"
#include "tests/support/folder.h"

#define ROWS "39,Zürich,1234.5,yes\n50,Paris,0.25,no\n?,Paris,-3.5,yes\n7,?,8,no\n"
#define CLEAN "age,city,score,label\n" ROWS

typedef struct {
    test_folder *folder;
    vd_recipe recipe;
    vd_schema schema;
    vd_survey survey;
    vd_encoder encoder;
    vd_bags bags;
    vd_error err;
} fixture;

static int set_up(void **state)
{
    fixture *f = *state = VD_NEW(fixture);
    f->folder = test_folder_new();
    return 0;
}

static int tear_down(void **state)
{
    fixture *f = *state;
    vd_bags_end(&f->bags);
    vd_encoder_end(&f->encoder);
    vd_schema_end(&f->schema);
    test_folder_free(f->folder);
    free(f);
    return 0;
}

static const char *write_file(fixture *f, const char *name, const char *text)
{
    return test_folder_write(f->folder, name, text, strlen(text));
}

static vd_code survey_path(fixture *f, const char *path, const char *label)
{
    vd_schema_end(&f->schema);
    f->schema = (vd_schema){vd_arena_new()};
    f->recipe.data = path;
    f->recipe.label = label;
    return vd_survey_file(&f->recipe, &f->schema, &f->survey, &f->err);
}

static vd_code survey(fixture *f, const char *text, const char *label)
{
    return survey_path(f, write_file(f, "train.csv", text), label);
}

static vd_code encode_path(fixture *f, const char *path, bool reads_labels)
{
    vd_encoder_end(&f->encoder);
    VD_TRY(
        vd_encoder_open(&f->encoder, path, &f->recipe.dialect, &f->schema, reads_labels, &f->err));
    return vd_encoder_next(&f->encoder, &f->bags, &f->err);
}

static vd_code encode(fixture *f, const char *text, bool reads_labels)
{
    return encode_path(f, write_file(f, "other.csv", text), reads_labels);
}

static uint64_t hash_of_bags(const vd_bags *bags)
{
    assert_true(bags->terms.count);
    return vd_hash(bags->terms.items, bags->terms.count * sizeof(vd_term),
                   vd_hash(bags->bags.items, bags->bags.count * sizeof(vd_bag), 0));
}

static uint64_t trained_on(fixture *f, const char *name, const char *text, const char *label)
{
    const char *path = write_file(f, name, text);
    assert_ok(survey_path(f, path, label), &f->err);
    assert_ok(encode_path(f, path, true), &f->err);
    assert_int_equal(f->bags.bags.count, f->survey.rows);
    return hash_of_bags(&f->bags);
}

static const char *const same_tables[][2] = {
    {CLEAN, "4"},
    {CLEAN, "LABEL"},
    {ROWS, "4"},
    {"39,ZÜRICH,1234.5,yes\n50,paris.,0.25,no\n?,Ｐａｒｉｓ,-3.5,yes\n7,?,8,no\n", "4"},
    {"\xef\xbb\xbf" CLEAN, "label"},
    {"\xef\xbb\xbf" ROWS, "4"},
    {"Customers, by age\n\n" CLEAN, "label"},
    {"Exported:,today\nCustomers,,,\n" CLEAN, "4"},
    {"who,who,how,how\n" CLEAN, "label"},
    {"|1x3 Cross validator\n" ROWS, "4"},
    {"\n" CLEAN "\n  \n,,,\n", "label"},
    {"39,Zürich,1234.5,yes\r\n\r\n50,Paris,0.25,no\r?,Paris,-3.5,yes\r\n7,?,8,no", "4"},
    {"39, Zürich, 1234.5, yes\n50 , Paris, 0.25, no\n?, Paris, -3.5, yes\n7, ?, 8, no\n", "4"},
    {"39\tZürich\t1234.5\tyes\n50\tParis\t0.25\tno\n\tParis\t-3.5\tyes\n7\t\t8\tno\n", "4"},
    {"sep=;\n39;Zürich;1.234,5;yes\n50;Paris;0,25;no\nNA;Paris;-3,5;yes\n7;NA;8;no\n", "4"},
    {"\"39\",\" Zu\u0308rich\",\"$1,234.5\",\"yes\"\n50.0, "
     "\"Paris\",25%,no\n#DIV/0!,Paris,(3.5),yes\n"
     "7,\"\",8e0,no\n",
     "4"},
    {"y,s,c,a,\nyes,1234.5,Zürich,39,\nno,0.25,Paris,50,\nyes,−3.5,Paris,,\nno,8,,7,\n", "y"},
};

static void every_way_to_write_a_table_gives_the_same_input(void **state)
{
    fixture *f = *state;
    uint64_t clean = trained_on(f, "clean.csv.gz", CLEAN, "label");
    assert_int_equal(f->survey.rows, 4);
    assert_string_equal(f->survey.summary, "Label    column 4 ('label'): 'no', 'yes'\n"
                                           "Numbers  'age', 'score'\nText     'city'\n");
    for (size_t i = 0; i < VD_COUNT(same_tables); i++) {
        if (trained_on(f, "train.csv", same_tables[i][0], same_tables[i][1]) != clean)
            fail_msg("table %zu differs", i);
    }
    assert_true(trained_on(f, "train.csv", CLEAN "7,?,8,no\n", "label") != clean);
}

static void other_files_are_matched_by_name_or_else_by_position(void **state)
{
    fixture *f = *state;
    static const char *const unlabelled[] = {
        ROWS,
        "39,Zürich,1234.5\n50,Paris,0.25\n?,Paris,-3.5\n7,?,8\n",
        "Title\nSCORE;id;City;age\n1234.5;a;Zürich;39\n0.25;b;Paris;50\n-3.5;c;Paris;\n8;d;;7\n",
    };
    trained_on(f, "train.csv", CLEAN, "label");
    assert_ok(encode(f, CLEAN, false), &f->err);
    uint64_t clean = hash_of_bags(&f->bags);
    for (size_t i = 0; i < VD_COUNT(unlabelled); i++) {
        assert_ok(encode(f, unlabelled[i], false), &f->err);
        assert_int_equal(hash_of_bags(&f->bags), clean);
    }

    trained_on(f, "train.csv", "yes,1,a\nno,2,b\nyes,3,b\n", "1");
    assert_ok(encode(f, "y,n,t\nyes,3,b\n", false), &f->err);
    clean = hash_of_bags(&f->bags);
    assert_ok(encode(f, "3,b", false), &f->err);
    assert_int_equal(hash_of_bags(&f->bags), clean);
}

static void a_number_that_was_never_missing_counts_as_its_median(void **state)
{
    fixture *f = *state;
    trained_on(f, "train.csv", "yes,1,a\nno,2,b\nyes,9,b\n", "1");
    assert_ok(encode(f, "2,b", false), &f->err);
    uint64_t median = hash_of_bags(&f->bags);
    assert_ok(encode(f, "?,b", false), &f->err);
    assert_int_equal(hash_of_bags(&f->bags), median);
    assert_ok(encode(f, "2,B", false), &f->err);
    assert_true(hash_of_bags(&f->bags) != median);
}

static void faults_in_a_training_file_give_its_name_and_line(void **state)
{
    fixture *f = *state;
    static const char *const cases[][3] = {
        {CLEAN "\r\n1,\"a\nb\",2,no\n1,2,no\n", "4",
         "train.csv:9: the row has 3 fields, but the header has 4"},
        {"1,2,no\n" ROWS, "4", "train.csv:1: the row has 3 fields"},
        {"39\n" ROWS, "4", "train.csv:1: the row has 1 field,"},
        {ROWS "1,a,2,no,x\n", "4", "train.csv:5: the row has 5 fields"},
        {CLEAN "1,\"a,2,no\n1,\"b\",2,no\n", "4", "train.csv:6: a quoted field is not closed"},
        {CLEAN, "lable",
         "train.csv:1: there is no column 'lable', which --label asks for (is it 'label'?)"},
        {ROWS, "label", "train.csv:1: there is no column 'label', as the file has no header"},
        {CLEAN, "0", "columns are numbered from 1 to 4"},
        {CLEAN, "5", "columns are numbered from 1 to 4"},
        {CLEAN, "3", "give --label 4 if you counted from 0"},
        {CLEAN, "score",
         "train.csv:2: the label '1234.5' in column 3 ('score') looks like a quantity"},
        {CLEAN, NULL, "give --label"},
        {"a,y,y\n1,2,3\n", "y", "several columns are named 'y'"},
        {CLEAN "1,a,2,\n", "label", "train.csv:6: the label, column 4 ('label'), is missing"},
        {CLEAN "1,a,2,No.\n", "label",
         "train.csv:6: the label 'No.' in column 4 ('label') looks like 'no'"},
        {CLEAN "1,a,2,NA\n", "label", "looks like a missing value"},
        {CLEAN "old,a,2,no\n", "label",
         "train.csv:6: column 1 ('age') holds numbers, but 'old' is not"},
        {"a;y\n1,234;no\n2,500;yes\n", "y",
         "train.csv:2: column 1 ('a') holds numbers, but '1,234' is not one: give --decimal"},
        {"0,1,2\n5,a,0\n6,b,1\n7,a,0\n8,b,1\n9,a,0\n9,b,1\n", "3",
         "looks like a header: give --header yes"},
        {CLEAN "1,Z\xfcrich,2,no\n", "label", "train.csv:6: this is not UTF-8"},
        {"a,y\n1,no\n2,no\n", "y", "has 1 class ('no')"},
        {"a,y\n1,no\n1,yes\n", "y", "has no column to learn from"},
        {"a,y\n", "y", "has a header and no rows"},
        {"1 2 no\n3 4 yes\n", "3", "there is only one column"},
        {"\n\n", "y", "train.csv is empty"},
        {"1 1:2\n0 2:1\n1 3:x\n", NULL, "train.csv:3: '3:x' is not libsvm's INDEX:VALUE"},
        {"1 1:2\n0 2:1 2:3\n", NULL, "train.csv:2: the index 2 comes twice"},
    };
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_error(survey(f, cases[i][0], cases[i][1]), &f->err, VD_INVALID_ARGUMENT,
                     cases[i][2]);
    assert_error(survey_path(f, test_folder_write(f->folder, "wide.csv", "a\0,\0y\0", 6), "y"),
                 &f->err, VD_INVALID_ARGUMENT, "wide.csv:1: there is a NUL");
}

static void faults_in_a_test_file_give_its_name_and_line(void **state)
{
    fixture *f = *state;
    static const char *const cases[][2] = {
        {ROWS "1,a,2,yes.\n", "other.csv:5: the label 'yes.' is not one that training saw ('no', "
                              "'yes'): remove the full stop"},
        {"1,a,2,maybe\n", "other.csv:1: the label 'maybe' is not one"},
        {ROWS "1,a,2,\n", "other.csv:5: the label is missing"},
        {ROWS "old,a,2,no\n", "other.csv:5: column 1 ('age') held numbers in training"},
        {"age,town,score,label\n" ROWS, "other.csv:1: there is no column 'city'"},
        {"age,city,score\n1,a,2\n", "other.csv:1: there is no column 'label'"},
        {"1,a,2\n", "other.csv:1: the row has 3 fields, but those of the training file have 4"},
        {"1 1:2\n", "is a libsvm file, and the training file was not"},
    };
    assert_ok(survey(f, CLEAN, "label"), &f->err);
    for (size_t i = 0; i < VD_COUNT(cases); i++)
        assert_error(encode(f, cases[i][0], true), &f->err, VD_INVALID_ARGUMENT, cases[i][1]);
}

static void flags_settle_what_a_file_leaves_open(void **state)
{
    fixture *f = *state;
    f->recipe = (vd_recipe){.text = "age", .ignore = "2", .classes = 3};
    assert_ok(survey(f, CLEAN "old,a,2,NA\n", "label"), &f->err);
    assert_contains(f->survey.summary,
                    "'NA', 'no', 'yes'\nNumbers  'score'\nText     'age'\nUnused   'city'");
    assert_error(survey(f, CLEAN, "label"), &f->err, VD_INVALID_ARGUMENT,
                 "--classes says otherwise");

    for (int decimal = VD_DECIMAL_POINT; decimal <= VD_DECIMAL_COMMA; decimal++) {
        f->recipe = (vd_recipe){.dialect = {VD_HEADER_YES, .decimal = decimal}};
        assert_ok(survey(f, "7;8\n1,250;0\n2,750;1\n", "8"), &f->err);
        assert_non_null(f->schema.features.items);
        assert_near(f->schema.features.items[0].mean, decimal == VD_DECIMAL_POINT ? 2000 : 2, 1e-9);
    }
}

static void libsvm_is_the_table_that_it_stands_for(void **state)
{
    fixture *f = *state;
    uint64_t table = trained_on(f, "train.csv", "1,0.5,0\n-1,0,2\n1,3,4\n-1,0,0\n", "1");
    assert_int_equal(trained_on(f, "train.svm",
                                "# made up\n+1 1:0.5\r\n-1 qid:3 2:2\n\n1.0 2:4 1:3 # x\n-1\n",
                                NULL),
                     table);

    trained_on(f, "train.svm", "1 5:2 9000000000:-2\n0 7:2\n0\n", NULL);
    assert_int_equal(f->bags.terms.count, 3);
    assert_int_equal(f->bags.terms.items[1].id, 9000000000);
    assert_near(f->bags.terms.items[1].weight, -1, 1e-6);
    assert_ok(encode(f, "5:2 7:6\n", false), &f->err);
    assert_near(f->bags.terms.items[1].weight, 2, 1e-6);
}

static void the_spool_gives_any_row_of_a_long_file(void **state)
{
    enum { COUNT = 20000, LINE = 32 };
    fixture *f = *state;
    char *text = vd_arena_alloc(f->folder->arena, COUNT, LINE), *end = text;
    for (int i = 0; i < COUNT; i++)
        end += snprintf(end, LINE, "id%d,k%d,%d,%d\r\n", i, i % 7, i, i % 3);
    const char *path = write_file(f, "long.csv.gz", text);
    assert_ok(survey_path(f, path, "4"), &f->err);
    assert_contains(f->survey.summary, "Numbers  '3'\nText     '2'\nUnused   '1'");
    const vd_column *numbers = &f->schema.features.items[!f->schema.features.items[0].is_number];
    assert_near(numbers->mean, COUNT / 2.0, COUNT / 100.0);

    assert_ok(encode(f, "x,k0,19999,1\nx,k5,5,2\nx,k0,19999,1\n", true), &f->err);
    uint64_t wanted = hash_of_bags(&f->bags);
    vd_spool *spool;
    vd_encoder_end(&f->encoder);
    assert_ok(vd_encoder_open(&f->encoder, path, &f->recipe.dialect, &f->schema, true, &f->err),
              &f->err);
    assert_ok(vd_spool_new(&f->encoder, &spool, &f->err), &f->err);
    f->bags.bags.count = f->bags.terms.count = 0;
    for (int i = 0; i < 3; i++)
        assert_ok(vd_spool_take(spool, i == 1 ? 5 : COUNT - 1, &f->bags, &f->err), &f->err);
    assert_int_equal(vd_spool_rows(spool), COUNT);
    vd_spool_free(spool);
    assert_int_equal(hash_of_bags(&f->bags), wanted);

    assert_int_equal(truncate(path, 9000), 0);
    assert_error(survey_path(f, path, "4"), &f->err, VD_DATA_LOSS, "long.csv.gz is truncated");
}

static void the_auc_counts_ordered_pairs(void **state)
{
    (void)state;
    enum { COUNT = 300 };
    float margins[COUNT];
    vd_scorer *scorer = vd_scorer_new(2);
    double loss = 0, pairs = 0;
    int correct = 0;
    for (int i = 0; i < COUNT; i++) {
        margins[i] = (float)(vd_hash(&i, sizeof i, 0) % 40) / 4 - 6 + (float)(i % 2) * 2;
        vd_scorer_add(scorer, (float[]){1, 1 + margins[i]}, i % 2);
        loss += log1p(exp((i % 2 ? -1.0 : 1.0) * margins[i]));
        correct += (margins[i] > 0) == i % 2;
        if (i < 2)
            assert_int_equal(vd_scorer_result(scorer).has_auc, i > 0);
    }
    for (int i = 1; i < COUNT; i += 2) {
        for (int j = 0; j < COUNT; j += 2)
            pairs += (margins[i] > margins[j]) + (margins[i] == margins[j]) / 2.0;
    }
    vd_scores scores = vd_scorer_result(scorer);
    vd_scorer_free(scorer);
    assert_int_equal(scores.correct, correct);
    assert_near(scores.loss, loss, 1e-6);
    assert_near(scores.auc, pairs / (COUNT * COUNT / 4.0), 1e-9);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
    const struct CMUnitTest tests[] = {
        TEST(every_way_to_write_a_table_gives_the_same_input),
        TEST(other_files_are_matched_by_name_or_else_by_position),
        TEST(a_number_that_was_never_missing_counts_as_its_median),
        TEST(faults_in_a_training_file_give_its_name_and_line),
        TEST(faults_in_a_test_file_give_its_name_and_line),
        TEST(flags_settle_what_a_file_leaves_open),
        TEST(libsvm_is_the_table_that_it_stands_for),
        TEST(the_spool_gives_any_row_of_a_long_file),
        cmocka_unit_test(the_auc_counts_ordered_pairs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
