package expr

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

func patternFunctions() []function {
	return []function{
		{`like(text string, pattern string, escape string = '\\')`, "The same as `LIKE`: `%` stands for any text and `_` for one character.", "'a_1' LIKE 'a!_%' ESCAPE '!'", "true", (*checker).like},
		{`ilike(text string, pattern string, escape string = '\\')`, "`LIKE` that ignores case.", "'Écu' ILIKE 'é%'", "true", (*checker).likeIgnoringCase},
		{"rlike|regexp|regexp_like(text string, pattern string)", "Whether the regular expression matches anywhere. Also `text RLIKE pattern`.", `'A-12' RLIKE '^[A-Z]-\d+$'`, "true",
			withPattern(schema.Boolean, compileRegexp, func(text string, re *regex) (bool, error) { return re.matches(text), nil })},
		{"regexp_extract(text string, pattern string, group int = 1)", "A group of the first match, or empty text. Group 0 is the whole match.", `regexp_extract('A-12', '(\d+)')`, `"12"`, (*checker).extractFirst},
		{"regexp_extract_all(text string, pattern string, group int = 1)", "A group of every match.", `regexp_extract_all('1-22', '(\d+)')`, `["1","22"]`, (*checker).extractAll},
		{"regexp_replace(text string, pattern string, replacement string)", "With every match replaced. `$1` stands for a group.", `regexp_replace('Doe, Jo', '(\w+), (\w+)', '$2 $1')`, `"Jo Doe"`, (*checker).replaceMatches},
		{"regexp_substr(text string, pattern string)", "The first match, or null.", `regexp_substr('A-12', '\d+')`, `"12"`, withPattern(schema.String, compileRegexp, firstMatch)},
		{"regexp_count(text string, pattern string)", "The number of matches.", "regexp_count('banana', 'an')", "2",
			withPattern(schema.Int, compileRegexp, func(text string, re *regex) (int32, error) {
				return int32(len(re.FindAllStringIndex(text, -1))), nil
			})},
		{"regexp_instr(text string, pattern string)", "Where the first match starts, from 1, or 0.", `regexp_instr('A-12', '\d')`, "3", withPattern(schema.Int, compileRegexp, matchPosition)},
		{"split(text string, pattern string, limit int = -1)", "The parts between the matches of a regular expression; at most `limit`, if that is positive.", "split('a, b,,c', ', ?')", `["a","b","","c"]`, (*checker).split},
	}
}

// prepared turns an argument such as a pattern or a zone into its usable form.
// A constant is compiled, and so checked, at once; any other text once in each batch.
func prepared[T any](c *checker, n *node, compile func(string) (T, error)) func(*vector) func(row int) (T, error) {
	if n.value != nil && !n.value.isNull(0) {
		value, err := compile(read[string](n.value).at(0))
		c.must(err)
		return func(*vector) func(int) (T, error) {
			return func(int) (T, error) { return value, nil }
		}
	}
	return func(v *vector) func(int) (T, error) {
		texts, known := read[string](v), map[string]T{}
		return func(row int) (value T, err error) {
			value, ok := known[texts.at(row)]
			if !ok {
				value, err = compile(texts.at(row))
				if err == nil {
					known[texts.at(row)] = value
				}
			}
			return value, err
		}
	}
}

// withPattern builds a function of a value and a prepared argument.
//
//go:noinline
func withPattern[A, P, R any](t arrow.DataType, compile func(string) (P, error), fn func(A, P) (R, error)) builder {
	return func(c *checker, args []*node) *node {
		prepare := prepared(c, args[1], compile)
		return c.apply(t, func(f *frame, args []*vector) *vector {
			values, patterns := read[A](args[0]), prepare(args[1])
			return compute(f, args, func(row int) (none R, _ error) {
				pattern, err := patterns(row)
				if err != nil {
					return none, err
				}
				return fn(values.at(row), pattern)
			})
		}, args...)
	}
}

// matchSeveral checks LIKE ANY and LIKE ALL, and the same with the other pattern operators.
func (c *checker) matchSeveral(anyOne bool, op string, text *node, patterns []*node) *node {
	return c.share(c.text(text), func(text *node) *node {
		matches := constantOf(schema.Boolean, !anyOne)
		for _, pattern := range patterns {
			args := []*node{text, c.text(pattern)}
			if op == "like" || op == "ilike" {
				args = append(args, constantOf(schema.String, `\`))
			}
			matches = c.connect(anyOne, matches, functionsByName()[op].build(c, args))
		}
		return matches
	})
}

func (c *checker) like(args []*node) *node {
	escape := []rune(fixed[string](c, args[2], "the escape character"))
	if len(escape) != 1 {
		c.refuse("ESCAPE takes one character")
	}
	compile := func(pattern string) (func(string) bool, error) { return compileLike(pattern, escape[0]) }
	return withPattern(schema.Boolean, compile, func(text string, matches func(string) bool) (bool, error) { return matches(text), nil })(c, args[:2])
}

func (c *checker) likeIgnoringCase(args []*node) *node {
	for i, arg := range args {
		args[i] = functionsByName()["lower"].build(c, []*node{arg})
	}
	return c.like(args)
}

// compileLike needs a regular expression only for a pattern with _ in it.
func compileLike(pattern string, escape rune) (func(string) bool, error) {
	var pieces []string // the text between the % signs
	var piece, expression strings.Builder
	escaped, hasSingle := false, false
	for _, r := range pattern {
		switch {
		case !escaped && r == escape:
			escaped = true
		case escaped && r != '%' && r != '_' && r != escape:
			return nil, fmt.Errorf("in the LIKE pattern %s, %c may only precede %%, _ or itself", schema.Quote([]byte(pattern)), escape)
		case !escaped && r == '%':
			pieces = append(pieces, piece.String())
			piece.Reset()
			expression.WriteString(".*")
		case !escaped && r == '_':
			hasSingle = true
			expression.WriteString(".")
		default:
			escaped = false
			piece.WriteRune(r)
			expression.WriteString(regexp.QuoteMeta(string(r)))
		}
	}
	last := piece.String()
	switch {
	case escaped:
		return nil, fmt.Errorf("the LIKE pattern %s ends with its escape character", schema.Quote([]byte(pattern)))
	case hasSingle:
		re, err := compileRegexp("(?s)^" + expression.String() + "$")
		return func(text string) bool { return re.matches(text) }, err
	case pieces == nil:
		return func(text string) bool { return text == last }, nil
	}
	return func(text string) bool {
		text, ok := strings.CutPrefix(text, pieces[0])
		for i := 1; ok && i < len(pieces); i++ {
			_, text, ok = strings.Cut(text, pieces[i])
		}
		return ok && strings.HasSuffix(text, last)
	}, nil
}

func firstMatch(text string, re *regex) (string, error) {
	if match := re.FindString(text); match != "" {
		return match, nil
	}
	return "", errNull
}

func matchPosition(text string, re *regex) (int32, error) {
	if at := re.FindStringIndex(text); at != nil {
		return int32(utf8.RuneCountInString(text[:at[0]])) + 1, nil
	}
	return 0, nil
}

// withGroup compiles regular expressions that must have the given group.
func withGroup(group int) func(string) (*regex, error) {
	return func(pattern string) (*regex, error) {
		re, err := compileRegexp(pattern)
		if err == nil && (group < 0 || group > re.NumSubexp()) {
			return nil, fmt.Errorf("the pattern %s has no group %d; group 0 is the whole match", schema.Quote([]byte(pattern)), group)
		}
		return re, err
	}
}

func (c *checker) extractFirst(args []*node) *node {
	group := int(fixed[int32](c, args[2], "the group"))
	return withPattern(schema.String, withGroup(group), func(text string, re *regex) (string, error) {
		if at := re.find(text); at != nil && at[2*group] >= 0 {
			return text[at[2*group]:at[2*group+1]], nil
		}
		return "", nil
	})(c, args[:2])
}

// textList builds a function that appends to dst the strings that a pattern finds.
func (c *checker) textList(args []*node, compile func(string) (*regex, error), find func(dst []string, text string, re *regex) []string) *node {
	t, prepare := arrow.ListOf(schema.String), prepared(c, args[1], compile)
	return c.apply(t, func(f *frame, args []*vector) *vector {
		texts, patterns := read[string](args[0]), prepare(args[1])
		offsets, parts, nulls := collect(f, args, func(dst []string, row int) ([]string, error) {
			re, err := patterns(row)
			if err != nil {
				return dst, err
			}
			return find(dst, texts.at(row), re), nil
		})
		return f.listOf(t, offsets, &vector{mask: everyRow, values: parts}, nulls)
	}, args[:2]...)
}

func (c *checker) extractAll(args []*node) *node {
	group := int(fixed[int32](c, args[2], "the group"))
	return c.textList(args, withGroup(group), func(dst []string, text string, re *regex) []string {
		for _, match := range re.FindAllStringSubmatch(text, -1) {
			dst = append(dst, match[group])
		}
		return dst
	})
}

func (c *checker) split(args []*node) *node {
	limit := int(fixed[int32](c, args[2], "the limit"))
	if limit == 0 {
		limit = -1
	}
	return c.textList(args, compileRegexp, func(dst []string, text string, re *regex) []string {
		if text == "" {
			return append(dst, "")
		}
		literal, complete := re.LiteralPrefix()
		if !complete || limit > 0 || re.String() != regexp.QuoteMeta(literal) && re.String() != literal {
			return append(dst, re.Split(text, limit)...)
		}
		for part := range strings.SplitSeq(text, literal) {
			dst = append(dst, part)
		}
		return dst
	})
}

// replacement is Java's replacement text in Go's spelling.
type replacement struct {
	template     string
	highestGroup int
}

func compileReplacement(java string) (replacement, error) {
	var r replacement
	for i := 0; i < len(java); i++ {
		switch b, more := java[i], i+1 < len(java); {
		case b == '$' && more && isDigit(java[i+1]):
			i++
			r.highestGroup = max(r.highestGroup, int(java[i]-'0'))
			r.template += "${" + java[i:i+1] + "}"
		case b == '\\' && more:
			i++
			r.template += strings.ReplaceAll(java[i:i+1], "$", "$$")
		case b == '$' || b == '\\':
			return r, errors.New(`in a replacement, $1 to $9 stand for groups; write a dollar sign as \$ and a backslash as r'\\'`)
		default:
			r.template += java[i : i+1]
		}
	}
	return r, nil
}

func (c *checker) replaceMatches(args []*node) *node {
	preparePattern, prepareReplacement := prepared(c, args[1], compileRegexp), prepared(c, args[2], compileReplacement)
	return c.apply(schema.String, func(f *frame, args []*vector) *vector {
		texts, patterns, replacements := read[string](args[0]), preparePattern(args[1]), prepareReplacement(args[2])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			re, badPattern := patterns(row)
			with, badReplacement := replacements(row)
			if err := errors.Join(badPattern, badReplacement); err != nil {
				return dst, err
			}
			if with.highestGroup > re.NumSubexp() {
				return dst, errors.New("the pattern has no group " + strconv.Itoa(with.highestGroup))
			}
			text, done, start := texts.at(row), 0, len(dst)
			for _, match := range re.findAll(text) {
				dst, done = re.ExpandString(append(dst, text[done:match[0]]...), with.template, text, match), match[1]
				if len(dst)-start > schema.MaxRecordBytes {
					return dst, errTooLong
				}
			}
			return append(dst, text[done:]...), nil
		})
	}, args...)
}
