package expr

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// refuse abandons a compilation; the exported function that began it returns the error.
func refuse(offset int, format string, args ...any) {
	panic(&Error{Offset: offset, Err: fmt.Errorf(format, args...)})
}

// catch turns the panic of refuse into an error.
func catch(err *error) {
	switch fault := recover().(type) {
	case nil:
	case *Error:
		*err = fault
	default:
		panic(fault)
	}
}

type tokenKind int

const (
	endToken  tokenKind = iota
	wordToken           // a keyword or a bare name
	nameToken           // a name in backticks
	numberToken
	textToken
	paramToken
	symbolToken
)

type token struct {
	kind    tokenKind
	text    string // without quotes and escapes
	at, end int
}

// symbols lists longer ones first.
var symbols = []string{
	"<=>", "<=", ">=", "<>", "!=", "==", "||", "::", "->", "}}",
	"+", "-", "*", "/", "%", "=", "<", ">", "(", ")", "[", "]", ",", ".", "&", "|", "^", "~", "!", ":", ";",
}

var errVariable = errors.New("${...} is not expanded in an expression; write a parameter as :name, which is bound as a value")

// scan reads the token that follows offset at.
func scan(source string, at int) token {
	at = skipBlank(source, at)
	rest := source[at:]
	first, _ := utf8.DecodeRuneInString(rest)
	switch {
	case rest == "":
		return token{kind: endToken, at: at, end: at}
	case strings.HasPrefix(rest, "${"):
		refuse(at, "%w", errVariable)
	case strings.HasPrefix(rest, "&&"):
		refuse(at, "write AND in place of &&")
	case first == '\'' || first == '"':
		return scanQuoted(source, at, textToken, true)
	case first == '`':
		return scanQuoted(source, at, nameToken, false)
	case (first == 'r' || first == 'R') && len(rest) > 1 && (rest[1] == '\'' || rest[1] == '"'):
		raw := scanQuoted(source, at+1, textToken, false)
		raw.at = at
		return raw
	case isDigit(rest[0]) || first == '.' && len(rest) > 1 && isDigit(rest[1]):
		n := numberLength(rest)
		return token{numberToken, rest[:n], at, at + n}
	case wordLength(rest) > 0:
		n := wordLength(rest)
		return token{wordToken, rest[:n], at, at + n}
	case first == ':' && wordLength(rest[1:]) > 0:
		n := 1 + wordLength(rest[1:])
		return token{paramToken, rest[1:n], at, at + n}
	}
	for _, symbol := range symbols {
		if strings.HasPrefix(rest, symbol) {
			return token{symbolToken, symbol, at, at + len(symbol)}
		}
	}
	refuse(at, "unexpected %q; text goes in single quotes, and an unusual column name in backticks", first)
	return token{}
}

// skipBlank passes over spaces and comments.
func skipBlank(source string, at int) int {
	for {
		rest := strings.TrimLeftFunc(source[at:], unicode.IsSpace)
		at = len(source) - len(rest)
		switch {
		case strings.HasPrefix(rest, "--"):
			line, _, _ := strings.Cut(rest, "\n")
			at += len(line)
		case strings.HasPrefix(rest, "/*"):
			length := strings.Index(rest[2:], "*/")
			if length < 0 {
				refuse(at, "this comment has no closing */")
			}
			at += length + len("/**/")
		default:
			return at
		}
	}
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func wordLength(text string) int {
	return len(text) - len(strings.TrimLeftFunc(text, func(r rune) bool {
		return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) || unicode.IsMark(r)
	}))
}

// numberLength includes letters that follow the digits, as in 10L or 1e-3.
func numberLength(text string) int {
	n := len(text) - len(strings.TrimLeft(text, "0123456789."))
	if len(text) > n+2 && text[n]|0x20 == 'e' && (text[n+1] == '-' || text[n+1] == '+') {
		n += 2
	}
	return n + wordLength(text[n:])
}

func scanQuoted(source string, at int, kind tokenKind, escapes bool) token {
	quote := source[at]
	var text []byte
	for i := at + 1; i < len(source); i++ {
		switch b := source[i]; {
		case b == quote && i+1 < len(source) && source[i+1] == quote:
			text = append(text, quote)
			i++
		case b == quote:
			if !utf8.Valid(text) {
				refuse(at, "this text is not valid UTF-8")
			}
			return token{kind, string(text), at, i + 1}
		case strings.HasPrefix(source[i:], "$${"):
			text = append(text, "${"...)
			i += 2
		case strings.HasPrefix(source[i:], "${"):
			refuse(i, "%w", errVariable)
		case b == '\\' && escapes && i+1 < len(source):
			value, length := unescape(source[i:])
			text = append(text, value...)
			i += length - 1
		default:
			text = append(text, b)
		}
	}
	refuse(at, "this %c has no closing %c", quote, quote)
	return token{}
}

// unescape reads the escape that text starts with. An unknown one keeps its
// backslash, so that '\d' means in a pattern what its writer intends.
func unescape(text string) (value string, length int) {
	if i := strings.IndexByte(`0btnrZ\'"`, text[1]); i >= 0 {
		return "\x00\b\t\n\r\x1a\\'\""[i : i+1], 2
	}
	if text[1] == 'u' || text[1] == 'U' {
		if r, _, tail, err := strconv.UnquoteChar(text, 0); err == nil {
			return string(r), len(text) - len(tail)
		}
	}
	return text[:2], 2
}
