#include "worker/ops/regex.h"

#include <regex.h>

#include "worker/ops/text.h"

enum { MAX_ATOMS = 1000, MAX_DEPTH = 32, ASCII = 128 };

/* The library may keep a new state, as large as the pattern, for every byte that it reads. */
enum { MAX_STRING = 16 << 10, MAX_BYTES_TIMES_ATOMS = 1 << 20 };

/* Entry ASCII stands for every character beyond it. */
typedef struct {
    bool has[ASCII + 1];
} charset;

typedef struct {
    const char *start, *at, *end;
    bool ignores_case, dot_takes_newline;
    vd_text posix;
    vd_error *err;
} translator;

typedef struct {
    int atoms;
    bool may_be_empty;
} extent;

static vd_code malformed(translator *t, const char *why)
{
    return vd_fail(t->err, VD_INVALID_ARGUMENT, "Invalid pattern: %s, error: %s", t->start, why);
}

static vd_code unsupported(translator *t, const char *what)
{
    return vd_fail(t->err, VD_UNIMPLEMENTED, "varden cannot match %s, in the pattern %s", what,
                   t->start);
}

static bool take(translator *t, const char *token)
{
    size_t size = strlen(token);
    bool found = (size_t)(t->end - t->at) >= size && memcmp(t->at, token, size) == 0;
    t->at += found ? size : 0;
    return found;
}

static bool is_among(char byte, const char *bytes)
{
    return byte && strchr(bytes, byte);
}

/* `ranges` lists the first and last character of each. */
static void add_ranges(charset *set, const char *ranges, bool negated)
{
    for (int ch = 0; ch <= ASCII; ch++) {
        bool inside = false;
        for (const char *r = ranges; *r; r += 2)
            inside |= ch >= r[0] && ch <= r[1];
        set->has[ch] |= inside != negated;
    }
}

static bool take_named_class(translator *t, charset *set, bool in_brackets)
{
    static const struct {
        const char *name, *ranges;
    } classes[] = {
        {"\\d", "09"},
        {"\\D", "09"},
        {"\\s", "\t\n\f\r  "},
        {"\\S", "\t\n\f\r  "},
        {"\\w", "09AZ__az"},
        {"\\W", "09AZ__az"},
        {"[:alnum:]", "09AZaz"},
        {"[:alpha:]", "AZaz"},
        {"[:digit:]", "09"},
        {"[:lower:]", "az"},
        {"[:upper:]", "AZ"},
        {"[:space:]", "\t\r  "},
        {"[:xdigit:]", "09AFaf"},
        {"[:punct:]", "!/:@[`{~"},
        {"[:word:]", "09AZ__az"},
    };
    for (size_t i = 0; i < VD_COUNT(classes); i++) {
        const char *name = classes[i].name;
        if ((in_brackets || name[0] == '\\') && take(t, name)) {
            add_ranges(set, classes[i].ranges, is_among(name[1], "DSW"));
            return true;
        }
    }
    return false;
}

/* One ASCII character, escaped or not. The pattern ends in a NUL, so looking ahead is safe. */
static vd_code take_character(translator *t, int *ch)
{
    static const char letters[] = "afnrtv", controls[] = "\a\f\n\r\t\v";
    bool is_escaped = take(t, "\\");
    if (t->at == t->end)
        return malformed(t, "it ends too soon");
    char byte = *t->at++;
    *ch = (unsigned char)byte;
    if (is_escaped && is_among(byte, letters)) {
        *ch = (unsigned char)controls[strchr(letters, byte) - letters];
    } else if (is_escaped && byte == 'x' && strspn(t->at, "0123456789abcdefABCDEF") >= 2) {
        *ch = (int)strtol((char[]){t->at[0], t->at[1], 0}, NULL, 16);
        t->at += 2;
    } else if (is_escaped && is_among(byte, "0ABCEPQbpxz")) {
        return unsupported(t, "this escape");
    } else if (is_escaped && ((byte >= '1' && byte <= '9') || (unsigned)((byte | 32) - 'a') < 26)) {
        return malformed(t, "invalid escape sequence");
    }
    return *ch < ASCII ? VD_OK : unsupported(t, "a class or escape beyond ASCII");
}

static vd_code take_brackets(translator *t, charset *set)
{
    do {
        if (take_named_class(t, set, true))
            continue;
        if (t->at[0] == '[' && t->at[1] == ':' && strstr(t->at, ":]"))
            return unsupported(t, "this named class");
        int first, last;
        VD_TRY(take_character(t, &first));
        last = first;
        if (t->at[0] == '-' && t->at[1] != ']' && take(t, "-"))
            VD_TRY(take_character(t, &last));
        if (last < first)
            return malformed(t, "invalid character class range");
        memset(set->has + first, true, (size_t)(last - first) + 1);
    } while (!take(t, "]"));
    return VD_OK;
}

/* A pattern cannot hold a NUL, so a set with one is written as the complement of the rest. */
static void emit_set(translator *t, charset set, bool negated)
{
    for (int ch = 'a'; t->ignores_case && ch <= 'z'; ch++)
        set.has[ch] = set.has[ch - 'a' + 'A'] |= set.has[ch];
    bool has_nul = set.has[0] != negated;
    /* No UTF-8 has the byte ff, which keeps the brackets from being empty. */
    vd_text_print(&t->posix, "([%s", has_nul ? "^\x80-\xff" : "\xff");
    for (int ch = 1; ch < ASCII; ch++)
        if (set.has[ch] != set.has[0])
            vd_text_print(&t->posix, is_among((char)ch, "[]^-") ? "[.%c.]" : "%c", ch);
    vd_text_print(
        &t->posix, "]%s)",
        set.has[ASCII] == negated
            ? ""
            : "|([\xc2-\xdf]|([\xe0-\xef]|[\xf0-\xf4][\x80-\xbf])[\x80-\xbf])[\x80-\xbf]");
}

static vd_code translate_alternatives(translator *t, int depth, extent *whole);

static vd_code translate_group(translator *t, int depth, extent *group)
{
    if (depth == MAX_DEPTH)
        return unsupported(t, "groups nested so deeply");
    if (take(t, "?P<")) {
        t->at += strcspn(t->at, ">");
        if (!take(t, ">"))
            return malformed(t, "invalid named capture group");
    } else if (!take(t, "?:") && take(t, "?")) {
        return is_among(*t->at, "imsU-") ? unsupported(t, "flags there")
                                         : malformed(t, "invalid perl operator");
    }
    vd_text_add(&t->posix, "(", 1);
    VD_TRY(translate_alternatives(t, depth + 1, group));
    vd_text_add(&t->posix, ")", 1);
    return take(t, ")") ? VD_OK : malformed(t, "missing )");
}

static vd_code translate_atom(translator *t, int depth, extent *atom)
{
    charset set = {0};
    bool negated = false;
    *atom = (extent){1, false};
    if (take(t, "("))
        return translate_group(t, depth, atom);
    if (is_among(*t->at, "*+?"))
        return malformed(t, "no argument for repetition operator");
    if (is_among(*t->at, "^$"))
        return unsupported(t, "an anchor that is not at an end");
    if (*t->at & 0x80) {
        int size = 1;
        while (size < 4 && (t->at[size] & 0xc0) == 0x80)
            size++;
        vd_text_print(&t->posix, "(%.*s)", size, t->at);
        t->at += size;
        return VD_OK;
    }
    if (take(t, ".")) {
        negated = true;
        set.has['\n'] = !t->dot_takes_newline;
    } else if (take(t, "[")) {
        negated = take(t, "^");
        VD_TRY(take_brackets(t, &set));
    } else if (!take_named_class(t, &set, false)) {
        int ch;
        VD_TRY(take_character(t, &ch));
        set.has[ch] = true;
    }
    emit_set(t, set, negated);
    return VD_OK;
}

static bool take_count(translator *t, long *count)
{
    size_t digits = strspn(t->at, "0123456789");
    if (digits)
        *count = strtol(t->at, NULL, 10);
    t->at += digits;
    return digits > 0;
}

/* `most` is -1 for no limit. A brace that starts no repetition is a literal. */
static bool take_repetition(translator *t, long *least, long *most)
{
    const char *before = t->at;
    *least = *t->at == '+';
    *most = *t->at == '?' ? 1 : -1;
    if (take(t, "*") || take(t, "+") || take(t, "?"))
        return true;
    if (take(t, "{") && take_count(t, least)) {
        if (take(t, ","))
            take_count(t, most);
        else
            *most = *least;
        if (take(t, "}"))
            return true;
    }
    t->at = before;
    return false;
}

static vd_code translate_repetition(translator *t, extent *atom)
{
    long least, most;
    if (!take_repetition(t, &least, &most))
        return VD_OK;
    take(t, "?"); /* Laziness makes no difference to a whole match. */
    if (VD_MAX(least, most) > MAX_ATOMS || (most >= 0 && most < least) ||
        take_repetition(t, &(long){0}, &(long){0}))
        return malformed(t, "bad repetition operator");
    if (atom->may_be_empty && most != 1)
        return unsupported(t, "a repetition of what may be empty");
    vd_text_print(&t->posix, "{%ld,", least);
    if (most >= 0)
        vd_text_print(&t->posix, "%ld", most);
    vd_text_add(&t->posix, "}", 1);
    atom->atoms *= (int)(most < 0 ? least + 1 : VD_MAX(most, 1));
    atom->may_be_empty |= least == 0;
    return VD_OK;
}

static vd_code translate_alternatives(translator *t, int depth, extent *whole)
{
    *whole = (extent){0};
    for (bool is_first = true; is_first || take(t, "|"); is_first = false) {
        vd_text_add(&t->posix, "|", !is_first);
        if (depth == 0)
            take(t, "^");
        bool may_be_empty = true;
        int atoms = 0;
        while (t->at < t->end && !is_among(*t->at, "|)") && atoms <= MAX_ATOMS) {
            if (depth == 0 && (t->at + 1 == t->end || t->at[1] == '|') && take(t, "$"))
                break;
            extent atom;
            VD_TRY(translate_atom(t, depth, &atom));
            VD_TRY(translate_repetition(t, &atom));
            may_be_empty &= atom.may_be_empty;
            atoms += atom.atoms;
        }
        whole->may_be_empty |= may_be_empty;
        whole->atoms += VD_MAX(atoms, 1);
        if (whole->atoms > MAX_ATOMS)
            return unsupported(t, "so many atoms");
    }
    return VD_OK;
}

static vd_code translate(vd_call *c, const char *pattern, size_t size, vd_tensor **posix,
                         extent *whole)
{
    translator t = {pattern, pattern, pattern + size, .err = c->err};
    bool both = take(&t, "(?is)") || take(&t, "(?si)");
    t.ignores_case = both || take(&t, "(?i)");
    t.dot_takes_newline = both || take(&t, "(?s)");
    vd_code rc = translate_alternatives(&t, 0, whole);
    VD_TRY(vd_text_hold(c, &t.posix, posix));
    return rc == VD_OK && t.at < t.end ? malformed(&t, "unexpected )") : rc;
}

/* One compilation serves only `budget` bytes. Advances *next past the strings it has matched. */
static vd_code match_some(vd_call *c, const char *posix, size_t budget, const vd_tensor *strings,
                          int64_t *next)
{
    const vd_string *items = strings->data;
    if (items[*next].size > budget)
        return vd_fail(c->err, VD_UNIMPLEMENTED,
                       "varden cannot match this pattern against a string of over %zu bytes",
                       budget);
    regex_t compiled;
    if (regcomp(&compiled, posix, REG_EXTENDED | REG_NOSUB) != 0)
        return vd_fail(c->err, VD_RESOURCE_EXHAUSTED, "OOM when compiling a pattern");
    regoff_t longest = 0;
    for (size_t read = 0;
         *next < strings->count && (read += items[*next].size) <= budget && longest >= -1;
         ++*next) {
        regoff_t size = (regoff_t)items[*next].size;
        longest = re_match(&compiled, vd_string_text(&items[*next]), size, 0, NULL);
        ((bool *)c->out[0]->data)[*next] = longest == size;
    }
    regfree(&compiled);
    return longest >= -1 ? VD_OK
                         : vd_fail(c->err, VD_RESOURCE_EXHAUSTED, "OOM when matching a pattern");
}

vd_code vd_regex_full_match(vd_call *c, const char *pattern, size_t size, const vd_tensor *strings)
{
    vd_tensor *posix;
    extent whole;
    VD_TRY(translate(c, pattern, size, &posix, &whole));
    size_t budget = (size_t)VD_MIN(MAX_STRING, MAX_BYTES_TIMES_ATOMS / VD_MAX(whole.atoms, 1));
    VD_TRY(vd_output_new(c, 0, &strings->shape));
    vd_code rc = VD_OK;
    locale_t before = vd_enter_c_locale();
    for (int64_t next = 0; rc == VD_OK && next < strings->count;)
        rc = match_some(c, vd_string_text(posix->data), budget, strings, &next);
    vd_leave_c_locale(before);
    return rc;
}
