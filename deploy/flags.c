#include "deploy/command.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

#include "common/log.h"
#include "common/memory.h"

/* getopt_long reports row i as FIRST_ROW + i, clear of the letters. */
enum { FIRST_ROW = 256 };
enum { HELP_COLUMN = 26 };

/* Swapping two neighbours counts as one edit. */
static size_t edit_distance(const char *a, const char *b)
{
    size_t height = strlen(a) + 1, width = strlen(b) + 1, *rows = vd_alloc(3 * width, sizeof *rows);
    for (size_t j = 0; j < width; j++)
        rows[j] = j;
    for (size_t i = 1; i < height; i++) {
        size_t *row = rows + i % 3 * width;
        const size_t *last = rows + (i + 2) % 3 * width, *earlier = rows + (i + 1) % 3 * width;
        row[0] = i;
        for (size_t j = 1; j < width; j++) {
            row[j] = VD_MIN(last[j - 1] + (a[i - 1] != b[j - 1]), VD_MIN(last[j], row[j - 1]) + 1);
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1])
                row[j] = VD_MIN(row[j], earlier[j - 2] + 1);
        }
    }
    size_t distance = rows[(height - 1) % 3 * width + width - 1];
    free(rows);
    return distance;
}

const char *vd_closest_name(const char *word, const char *const *names, size_t count)
{
    const char *closest = NULL;
    size_t least = VD_MIN(strlen(word), 2 + strlen(word) / 4);
    least = VD_MAX(least, 1);
    for (size_t i = 0; i < count; i++) {
        bool is_start = strlen(word) > 2 && !strncmp(word, names[i], strlen(word));
        size_t distance = is_start ? 1 : edit_distance(word, names[i]);
        if (distance < least || (distance == least && !closest && distance < strlen(word))) {
            closest = names[i];
            least = distance;
        }
    }
    return closest;
}

static _Noreturn VD_PRINTF(2, 3) void refuse(const vd_command *command, const char *format, ...)
{
    vd_error err;
    va_list args;
    va_start(args, format);
    vd_error_vset(&err, VD_INVALID_ARGUMENT, format, args);
    va_end(args);
    vd_log(command->name, "%s (see varden %s --help)", err.message, command->name);
    exit(VD_EXIT_USAGE);
}

const char *vd_choice_at(const char *choices, int position)
{
    for (; choices && position > 0; position--) {
        choices = strchr(choices, '|');
        choices = choices ? choices + 1 : NULL;
    }
    return position == 0 ? choices : NULL;
}

static void print_default(const vd_flag *flag)
{
    const char *choice = flag->choice ? vd_choice_at(flag->value, *flag->choice) : NULL;
    if (choice) {
        printf(" (default %.*s)", (int)strcspn(choice, "|"), choice);
    } else if (flag->text && *flag->text) {
        printf(" (default %s)", *flag->text);
    } else if (flag->integer || flag->real) {
        double number = flag->integer ? *flag->integer : *flag->real;
        if (number >= flag->min && number <= flag->max)
            printf(" (default %.10g)", number);
    }
}

static _Noreturn void help(const vd_command *command, const vd_flag *flags, size_t count)
{
    printf("Usage: varden %s%s%s%s\n\n%s.\n\n", command->name, count ? " [FLAGS]" : "",
           command->operands ? " " : "", command->operands ? command->operands : "",
           command->summary);
    for (const vd_flag *flag = flags; count && flag < flags + count; flag++) {
        int width = printf("  --%s %s", flag->name, flag->value ? flag->value : "");
        if (width >= HELP_COLUMN) {
            putchar('\n');
            width = 0;
        }
        printf("%*s%s", HELP_COLUMN - width, "", flag->help);
        print_default(flag);
        if (flag->alias)
            printf("; also --%s", flag->alias);
        putchar('\n');
    }
    printf("%sExample:\n  %s\n", count ? "\n" : "", command->example);
    exit(0);
}

static void store_number(const vd_command *command, const vd_flag *flag, const char *text)
{
    char *end;
    double number = flag->integer ? (double)strtoll(text, &end, 10) : strtod(text, &end);
    if (end == text || *end || !(number >= flag->min && number <= flag->max))
        refuse(command, "--%s takes a %snumber from %.10g to %.10g, not '%s'", flag->name,
               flag->integer ? "whole " : "", flag->min, flag->max, text);
    if (flag->integer)
        *flag->integer = (int)number;
    else
        *flag->real = number;
}

static void store_choice(const vd_command *command, const vd_flag *flag, const char *text)
{
    const char *choice;
    for (int i = 0; (choice = vd_choice_at(flag->value, i)); i++) {
        size_t length = strcspn(choice, "|=");
        bool has_number = choice[length] == '=';
        if (!strncmp(choice, text, length) && text[length] == (has_number ? '=' : 0)) {
            if (has_number)
                store_number(command,
                             &(vd_flag){flag->name, .integer = flag->choice_number,
                                        .min = flag->min, .max = flag->max},
                             text + length + 1);
            *flag->choice = i;
            return;
        }
    }
    refuse(command, "--%s takes %s, not '%s'", flag->name, flag->value, text);
}

static void store(const vd_command *command, const vd_flag *flag, const char *text)
{
    if (flag->on)
        *flag->on = true;
    else if (flag->text)
        *flag->text = text;
    else if (flag->choice)
        store_choice(command, flag, text);
    else
        store_number(command, flag, text);
}

static _Noreturn void refuse_unknown(const vd_command *command, const struct option *options,
                                     size_t count, const char *word)
{
    const char *start = word + strspn(word, "-");
    char name[64];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(start, "="), start);
    const char **names = vd_alloc(count, sizeof *names);
    for (size_t i = 0; i < count; i++)
        names[i] = options[i].name;
    const char *closest = vd_closest_name(name, names, count);
    free(names);
    if (closest)
        refuse(command, "unknown flag '%s'; did you mean --%s?", word, closest);
    refuse(command, "unknown flag '%s'", word);
}

void vd_parse_flags(vd_arguments *arguments, const vd_flag *flags, size_t count)
{
    const vd_command *command = arguments->command;
    struct option *options = vd_alloc(2 * count + 3, sizeof *options);
    size_t used = 0;
    options[used++] = (struct option){"help", no_argument, NULL, 'h'};
    options[used++] = (struct option){"h", no_argument, NULL, 'h'}; /* Other flags start so too. */
    for (size_t i = 0; i < count; i++) {
        int kind = flags[i].on ? no_argument : required_argument;
        options[used++] = (struct option){flags[i].name, kind, NULL, FIRST_ROW + (int)i};
        if (flags[i].alias)
            options[used++] = (struct option){flags[i].alias, kind, NULL, FIRST_ROW + (int)i};
    }

    /* The long-only form also takes one dash, as TensorFlow's flags do. */
    char **words = arguments->words;
    for (int found; (found = getopt_long_only(arguments->count, words, ":", options, NULL)) >= 0;) {
        if (found == 'h')
            help(command, flags, count);
        if (found == ':')
            refuse(command, "%s needs a value", words[optind - 1]);
        if (found == '?' && optopt)
            refuse(command, "'%s' gives a value to a flag that takes none", words[optind - 1]);
        if (found == '?')
            refuse_unknown(command, options, used, words[optind - 1]);
        store(command, &flags[found - FIRST_ROW], optarg);
    }
    free(options);

    arguments->count -= optind;
    arguments->words += optind;
    if (arguments->count > command->max_operands)
        refuse(command, "unexpected argument '%s'", arguments->words[command->max_operands]);
    if (arguments->count < command->min_operands)
        refuse(command, "missing %s", command->operands);
}
