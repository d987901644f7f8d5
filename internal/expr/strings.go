package expr

import (
	"encoding/binary"
	"errors"
	"math/bits"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
	"unsafe"

	"github.com/agnivade/levenshtein"
	"github.com/apache/arrow/go/v15/arrow"
	"golang.org/x/text/cases"
	"golang.org/x/text/language"
	"golang.org/x/text/transform"

	"github.com/jobrun/jobrun/schema"
)

func stringFunctions() []function {
	text, number, boolean := schema.String, schema.Int, schema.Boolean
	return []function{
		{"lower|lcase(text string)", "In lower case.", "lower('ÉCU')", `"écu"`, returns(text, changeCase('A', unicode.ToLower, cases.Lower))},
		{"upper|ucase(text string)", "In upper case.", "upper('straße')", `"STRASSE"`, returns(text, changeCase('a', unicode.ToUpper, cases.Upper))},
		{"initcap(text string)", "A capital after each space, and the rest in lower case.", "initcap('ANNA de vries')", `"Anna De Vries"`, returns(text, printer(initcap))},
		{"length|len|char_length|character_length(text any)", "The number of characters, or of bytes in a `bytes` value.", "length('née')", "3", (*checker).length},
		{"octet_length(text bytes)", "The number of bytes.", "octet_length('née')", "4", returns(number, total1(byteCount))},
		{"bit_length(text bytes)", "The number of bits.", "bit_length('é')", "16", returns(number, total1(func(s string) int32 { return 8 * byteCount(s) }))},
		{"concat(values any...)", "Strings, bytes or lists joined, like `||`. Null if any is null.", "concat('A-', 7)", `"A-7"`, (*checker).concat},
		{"concat_ws(separator string, values any...)", "Values, and the elements of lists, joined by a separator. Nulls are left out.", "concat_ws('/', 'a', NULL, array('b', 'c'))", `"a/b/c"`, (*checker).concatWithSeparator},
		{"substring|substr(text string, start int, length int = 2147483647)", "Part of the text. The first character is 1, the last -1. Also `substring(text FROM start FOR length)`.", "substring('invoice', 3, 2)", `"vo"`,
			returns(text, map3(func(s string, start, length int32) (string, error) { return substring(s, int(start), int(length)), nil }))},
		{"left(text string, length int)", "The first characters.", "left('invoice', 3)", `"inv"`, returns(text, total2(func(s string, n int32) string { return s[:skipCharacters(s, int(n))] }))},
		{"right(text string, length int)", "The last characters.", "right('invoice', 3)", `"ice"`, returns(text, total2(func(s string, n int32) string { return substring(s, -int(n), int(n)) }))},
		{"trim(characters string, [text string])", "`trim(text)` removes spaces at both ends. `trim([BOTH | LEADING | TRAILING] characters FROM text)` removes other characters.", "trim(LEADING '0' FROM '0070')", `"70"`, trimming(strings.Trim)},
		{"ltrim(characters string, [text string])", "`ltrim(text)` removes spaces at the start.", "ltrim('  a ')", `"a "`, trimming(strings.TrimLeft)},
		{"rtrim(characters string, [text string])", "`rtrim(text)` removes spaces at the end.", "rtrim(' a  ')", `" a"`, trimming(strings.TrimRight)},
		{"btrim(text string, characters string = ' ')", "Without these characters at either end.", "btrim('--a-', '-')", `"a"`, returns(text, total2(strings.Trim))},
		{"trim_blanks(text string)", "Without spaces and control characters, such as tabs and line breaks, at either end, like Java's `trim`.",
			`trim_blanks(' a\t\n')`, `"a"`,
			returns(text, total1(func(text string) string { return strings.TrimFunc(text, func(r rune) bool { return r <= ' ' }) }))},
		{"lpad(text string, length int, padding string = ' ')", "Padded on the left, or cut, to the length.", "lpad(42, 5, '0')", `"00042"`, returns(text, padding(true))},
		{"rpad(text string, length int, padding string = ' ')", "Padded on the right, or cut, to the length.", "rpad('ab', 5, '.-')", `"ab.-."`, returns(text, padding(false))},
		{"replace(text string, search string, replacement string = '')", "With every occurrence replaced.", "replace('1,234,5', ',')", `"12345"`, returns(text, text3(replace))},
		{"translate(text string, from string, to string)", "With each character of `from` replaced by the one at its place in `to`, or removed.", "translate('1.234,5', ',.', '.')", `"1234.5"`, returns(text, text3(translate))},
		{"overlay(text string, replacement string, start int, length int = -1)", "With `length` characters overwritten; by default as many as the replacement has.", "overlay('12345678' PLACING '**' FROM 3)", `"12**5678"`, returns(text, overlay)},
		{"mask(text string, upper string = 'X', lower string = 'x', digit string = 'n', other string = NULL)", "With each kind of character replaced; a null keeps that kind.", "mask('Ab-12')", `"Xx-nn"`, returns(text, mask)},
		{"repeat(text string, count int)", "The text, so many times.", "repeat('ab', 2)", `"abab"`, returns(text, text2(repeat))},
		{"space(count int)", "So many spaces.", "space(2)", `"  "`, returns(text, text1(func(dst []byte, n int32) ([]byte, error) { return repeat(dst, " ", n) }))},
		{"reverse(value any)", "A string or list, backwards.", "reverse('née')", `"eén"`, (*checker).reverse},
		{"contains(text string, part string)", "Whether the part occurs.", "contains('invoice', 'voi')", "true", returns(boolean, total2(strings.Contains))},
		{"startswith(text string, part string)", "Whether the text starts with the part.", "startswith('invoice', 'in')", "true", returns(boolean, total2(strings.HasPrefix))},
		{"endswith(text string, part string)", "Whether the text ends with the part.", "endswith('invoice', 'in')", "false", returns(boolean, total2(strings.HasSuffix))},
		{"instr(text string, part string)", "Where the part first occurs, from 1, or 0.", "instr('née', 'e')", "3", returns(number, map2(func(s, part string) (int32, error) { return locate(part, s, 1) }))},
		{"locate|position(part string, text string, start int = 1)", "Where the part occurs at or after `start`, or 0. Also `position(part IN text)`.", "locate('a', 'banana', 3)", "4", returns(number, map3(locate))},
		{"find_in_set(text string, set string)", "Where the text is among comma-separated ones, from 1, or 0.", "find_in_set('b', 'a,b,c')", "2",
			returns(number, total2(func(s, set string) int32 { return int32(slices.Index(strings.Split(set, ","), s) + 1) }))},
		{"split_part(text string, delimiter string, number int)", "One of the delimited parts, from 1 or back from -1; empty if there is none.", "split_part('a.b.c', '.', -1)", `"c"`, returns(text, map3(splitPart))},
		{"substring_index(text string, delimiter string, count int)", "What precedes the delimiter's `count`th occurrence, or follows it counting from the end.", "substring_index('a.b.c', '.', 2)", `"a.b"`, returns(text, map3(substringIndex))},
		{"elt(number int, values string...)", "The value with that number, from 1.", "elt(2, 'buy', 'sell')", `"sell"`,
			func(c *checker, args []*node) *node { return c.elementAt([]*node{c.array(args[1:]), args[0]}) }},
		{"ascii(text string)", "The code point of the first character.", "ascii('A')", "65", returns(number, total1(firstCharacter))},
		{"chr|char(code long)", "The character with this code, modulo 256.", "chr(65)", `"A"`, returns(text, printer(appendCharacter))},
		{"levenshtein(a string, b string)", "The edit distance.", "levenshtein('kitten', 'sitting')", "3", returns(number, map2(editDistance))},
	}
}

// changeCase converts the ASCII letters that begin at first, eight at a time
// across the whole column. Only other text goes through the Unicode tables.
//
//go:noinline
func changeCase(first uint64, simple func(rune) rune, caser func(language.Tag, ...cases.Option) cases.Caser) kernel {
	const ones, highBits = 0x0101010101010101, 0x8080808080808080
	flip := func(dst, src []byte) (ascii bool) {
		var seen uint64
		for ; len(src) >= 8; dst, src = dst[8:], src[8:] {
			word := binary.LittleEndian.Uint64(src)
			letters := (word + ones*(0x80-first)) &^ (word + ones*(0x80-first-26)) & highBits
			binary.LittleEndian.PutUint64(dst, word^letters>>2)
			seen |= word
		}
		for i, b := range src {
			dst[i] = b ^ byte(bit(b-byte(first) < 26))<<5
			seen |= uint64(b)
		}
		return seen&highBits == 0
	}
	return func(f *frame, args []*vector) *vector {
		if texts := args[0].texts; texts.Offsets != nil && texts.Offsets[0] == 0 {
			data := make([]byte, texts.Offsets[f.rows])
			if flip(data, texts.Data[:len(data)]) {
				return &vector{mask: everyRow, nulls: args[0].nulls, texts: schema.Texts{Offsets: texts.Offsets, Data: data}}
			}
		}
		mapping, texts := caser(language.Und), read[string](args[0])
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			text := asBytes(texts.at(row))
			if longer := append(dst, text...); flip(longer[len(dst):], text) {
				return longer, nil
			}
			longer := dst
			for _, r := range texts.at(row) {
				switch {
				case r < utf8.RuneSelf:
					longer = append(longer, byte(r)^byte(bit(byte(r)-byte(first) < 26))<<5)
				case hasSpecialCasing(r):
					dst, _, err := transform.Append(mapping, dst, text)
					return dst, err
				default:
					longer = utf8.AppendRune(longer, simple(r))
				}
			}
			return longer, nil
		})
	}
}

// hasSpecialCasing covers the letters whose other case is several letters, or depends on their neighbours.
func hasSpecialCasing(r rune) bool {
	switch r {
	case 'ß', 'İ', 'ŉ', 'ǰ', 'ΐ', 'Σ', 'ΰ', 'և':
		return true
	}
	return 0x1e96 <= r && r <= 0x1e9a || 0x1f50 <= r && r <= 0x1ffc || 0xfb00 <= r && r <= 0xfb17
}

func initcap(dst []byte, text string) []byte {
	previous := ' '
	for _, r := range text {
		if previous == ' ' {
			dst = utf8.AppendRune(dst, unicode.ToTitle(r))
		} else {
			dst = utf8.AppendRune(dst, unicode.ToLower(r))
		}
		previous = r
	}
	return dst
}

func byteCount(text string) int32 { return int32(len(text)) }

// text returns n as a string.
func (c *checker) text(n *node) *node {
	if !assignable(n, schema.String) {
		c.refuse("%s needs a string, not a value of type %s", c.here.text, typeName(n.typ))
	}
	return c.cast(n, schema.String)
}

func (c *checker) length(args []*node) *node {
	if args[0].is(arrow.BINARY) {
		return c.apply(schema.Int, total1(byteCount), args[0])
	}
	return c.apply(schema.Int, total1(characterCount), c.text(args[0]))
}

// characterCount leaves out the bytes that continue a character, eight at a time. Every text is valid UTF-8.
func characterCount(text string) int32 {
	const highBits = 0x8080808080808080
	count, rest := len(text), unsafe.Slice(unsafe.StringData(text), len(text))
	for ; len(rest) >= 8; rest = rest[8:] {
		word := binary.LittleEndian.Uint64(rest)
		count -= bits.OnesCount64(word &^ (word << 1) & highBits)
	}
	for _, b := range rest {
		count -= int(bit(!utf8.RuneStart(b)))
	}
	return int32(count)
}

func readAll[T any](vectors []*vector) []reader[T] {
	readers := make([]reader[T], len(vectors))
	for i, v := range vectors {
		readers[i] = read[T](v)
	}
	return readers
}

func (c *checker) concat(args []*node) *node {
	t := schema.Bytes
	for _, arg := range args {
		if arg.is(arrow.LIST) {
			return c.concatLists(args)
		} else if !arg.is(arrow.BINARY) {
			t = schema.String
		}
	}
	for i, arg := range args {
		if t == schema.String {
			args[i] = c.text(arg)
		}
	}
	return c.apply(t, func(f *frame, args []*vector) *vector {
		parts := readAll[string](args)
		return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
			for _, part := range parts {
				dst = append(dst, part.at(row)...)
			}
			return dst, nil
		})
	}, args...)
}

func (c *checker) concatWithSeparator(args []*node) *node {
	return c.share(args[0], func(separator *node) *node {
		parts := []*node{separator}
		for _, arg := range args[1:] {
			if arg.is(arrow.LIST) {
				arg = c.share(c.compact([]*node{arg}), func(list *node) *node {
					filled := c.compare(">", c.size([]*node{list}), c.zero(schema.Int))
					return c.choose([]*node{filled, c.joinElements([]*node{list, separator, nullOf(schema.String)}), nullOf(schema.String)})
				})
			}
			parts = append(parts, c.text(arg))
		}
		return c.apply(schema.String, joinPresent, parts...)
	})
}

func joinPresent(f *frame, args []*vector) *vector {
	parts := readAll[string](args)
	return computeText(f, args[:1], func(dst []byte, row int) ([]byte, error) {
		separator := ""
		for i := 1; i < len(args); i++ {
			if !args[i].isNull(row) {
				dst, separator = append(append(dst, separator...), parts[i].at(row)...), parts[0].at(row)
			}
		}
		return dst, nil
	})
}

// skipCharacters returns the offset that follows so many characters, or the end of the text.
func skipCharacters(text string, count int) int {
	if count >= len(text) {
		return len(text)
	}
	for offset := range text {
		if count <= 0 {
			return offset
		}
		count--
	}
	return len(text)
}

func substring(text string, start, length int) string {
	if start < 0 {
		start += utf8.RuneCountInString(text)
		length += min(start, 0)
	} else {
		start--
	}
	text = text[skipCharacters(text, start):]
	return text[:skipCharacters(text, length)]
}

func trimming(trim func(text, characters string) string) builder {
	return func(c *checker, args []*node) *node {
		if len(args) == 1 {
			return c.apply(schema.String, total2(trim), args[0], constantOf(schema.String, " "))
		}
		return c.apply(schema.String, total2(trim), args[1], args[0])
	}
}

func padding(onLeft bool) kernel {
	return text3(func(dst []byte, text string, length int32, pad string) ([]byte, error) {
		missing := int(length) - utf8.RuneCountInString(text)
		if missing <= 0 || pad == "" {
			return append(dst, text[:skipCharacters(text, int(length))]...), nil
		}
		if !onLeft {
			dst, text = append(dst, text...), ""
		}
		each := utf8.RuneCountInString(pad)
		dst, err := repeat(dst, pad, int32(missing/each))
		return append(append(dst, pad[:skipCharacters(pad, missing%each)]...), text...), err
	})
}

func repeat(dst []byte, text string, count int32) ([]byte, error) {
	size := len(text) * int(count)
	if size > schema.MaxRecordBytes {
		return dst, errTooLong
	}
	for ; size > 0; size -= len(text) {
		dst = append(dst, text...)
	}
	return dst, nil
}

func replace(dst []byte, text, search, replacement string) ([]byte, error) {
	for start := len(dst); search != ""; {
		before, after, found := strings.Cut(text, search)
		if !found {
			break
		}
		dst, text = append(append(dst, before...), replacement...), after
		if len(dst)-start > schema.MaxRecordBytes {
			return dst, errTooLong
		}
	}
	return append(dst, text...), nil
}

func translate(dst []byte, text, from, to string) ([]byte, error) {
	for _, r := range text {
		if at := strings.IndexRune(from, r); at >= 0 {
			dst = append(dst, substring(to, utf8.RuneCountInString(from[:at])+1, 1)...)
		} else {
			dst = utf8.AppendRune(dst, r)
		}
	}
	return dst, nil
}

func overlay(f *frame, args []*vector) *vector {
	texts, numbers := readAll[string](args[:2]), readAll[int32](args[2:])
	return computeText(f, args, func(dst []byte, row int) ([]byte, error) {
		text, replacement := texts[0].at(row), texts[1].at(row)
		start, length := int(numbers[0].at(row)), int(numbers[1].at(row))
		if length < 0 {
			length = utf8.RuneCountInString(replacement)
		}
		dst = append(append(dst, substring(text, 1, start-1)...), replacement...)
		return append(dst, substring(text, start+length, schema.MaxRecordBytes)...), nil
	})
}

func mask(f *frame, args []*vector) *vector {
	texts := readAll[string](args)
	return computeText(f, args[:1], func(dst []byte, row int) ([]byte, error) {
		for _, r := range texts[0].at(row) {
			kind := 4
			switch {
			case unicode.IsUpper(r):
				kind = 1
			case unicode.IsLower(r):
				kind = 2
			case unicode.IsDigit(r):
				kind = 3
			}
			if args[kind].isNull(row) {
				dst = utf8.AppendRune(dst, r)
			} else {
				dst = append(dst, texts[kind].at(row)...)
			}
		}
		return dst, nil
	})
}

func (c *checker) reverse(args []*node) *node {
	if args[0].is(arrow.LIST) {
		return c.reverseList(args[0])
	}
	return c.apply(schema.String, printer(func(dst []byte, text string) []byte {
		for text != "" {
			_, size := utf8.DecodeLastRuneInString(text)
			dst, text = append(dst, text[len(text)-size:]...), text[:len(text)-size]
		}
		return dst
	}), c.text(args[0]))
}

func locate(part, text string, start int32) (int32, error) {
	if part == "" && start >= 1 {
		return 1, nil
	}
	skipped := skipCharacters(text, int(start)-1)
	at := strings.Index(text[skipped:], part)
	if start < 1 || at < 0 {
		return 0, nil
	}
	return int32(utf8.RuneCountInString(text[:skipped+at])) + 1, nil
}

var errIndexZero = errors.New("the position is 0, but the first is 1 and the last -1")

func splitPart(text, delimiter string, number int32) (string, error) {
	switch {
	case number == 0:
		return "", errIndexZero
	case delimiter == "" && (number == 1 || number == -1):
		return text, nil
	case delimiter == "":
		return "", nil
	case number < 0:
		number += int32(strings.Count(text, delimiter)) + 2
	}
	for part := range strings.SplitSeq(text, delimiter) {
		number--
		if number == 0 {
			return part, nil
		}
	}
	return "", nil
}

// substringIndex counts overlapping delimiters too, as Spark does.
func substringIndex(text, delimiter string, count int32) (string, error) {
	if delimiter == "" || count == 0 {
		return "", nil
	}
	if count > 0 {
		at := -1
		for range count {
			next := strings.Index(text[at+1:], delimiter)
			if next < 0 {
				return text, nil
			}
			at += next + 1
		}
		return text[:at], nil
	}
	end := len(text) + 1
	for range -int(count) {
		at := strings.LastIndex(text[:end-1], delimiter)
		if at < 0 {
			return text, nil
		}
		end = at + len(delimiter)
	}
	return text[end:], nil
}

func firstCharacter(text string) int32 {
	for _, r := range text {
		return r
	}
	return 0
}

func appendCharacter(dst []byte, code int64) []byte {
	if code < 0 {
		return dst
	}
	return utf8.AppendRune(dst, rune(code%256))
}

func editDistance(a, b string) (int32, error) {
	if max(len(a), len(b)) > 1<<15 {
		return 0, errors.New("levenshtein compares texts of at most 32 KiB")
	}
	return int32(levenshtein.ComputeDistance(a, b)), nil
}
