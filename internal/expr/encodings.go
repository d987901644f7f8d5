package expr

import (
	"bytes"
	"crypto/md5"
	"crypto/sha1"
	"encoding/base64"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/arrow"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"

	"github.com/jobrun/jobrun/schema"
)

func encodingFunctions() []function {
	text := schema.String
	return []function{
		{"md5(data bytes)", "The MD5 digest, in hexadecimal.", "md5('abc')", `"900150983cd24fb0d6963f7d28e17f72"`, returns(text, digest(md5.New))},
		{"sha1|sha(data bytes)", "The SHA-1 digest, in hexadecimal.", "left(sha1('abc'), 16)", `"a9993e364706816a"`, returns(text, digest(sha1.New))},
		{"sha2(data bytes, bits int)", "The SHA-2 digest of 224, 256, 384 or 512 bits, in hexadecimal.", "left(sha2('abc', 256), 16)", `"ba7816bf8f01cfea"`, (*checker).sha2},
		{"crc32(data bytes)", "The CRC-32 checksum.", "crc32('abc')", "891568578",
			returns(schema.Long, total1(func(data string) int64 { return int64(crc32.ChecksumIEEE(asBytes(data))) }))},
		{"hash(values any...)", "Spark's 32-bit Murmur3 hash.", "hash('Spark', array(123), 2)", "-1321691492", hasher[int32](schema.Int, murmur3)},
		{"xxhash64(values any...)", "Spark's 64-bit xxHash.", "xxhash64('Spark', array(123), 2)", "5602566077635097486", hasher[int64](schema.Long, xxHash)},
		{"base64(data bytes)", "In base64, on one line.", "base64('abc')", `"YWJj"`,
			returns(text, printer(func(dst []byte, data string) []byte { return base64.StdEncoding.AppendEncode(dst, asBytes(data)) }))},
		{"unbase64(text string)", "The bytes that base64 spells.", "string(unbase64('YWJj'))", `"abc"`, returns(schema.Bytes, text1(decodeBase64))},
		{"hex(value any)", "A number, string or bytes in hexadecimal.", "hex(255)", `"FF"`, (*checker).hex},
		{"unhex(text string)", "The bytes that hexadecimal spells, or null. A constant may be written `X'4142'`.", "string(unhex('4142'))", `"AB"`, returns(schema.Bytes, text1(decodeHex))},
		{"encode(text string, charset string)", "The text as bytes in UTF-8, UTF-16, UTF-16BE, UTF-16LE, ISO-8859-1 or windows-1252. A character that it lacks fails the row.", "hex(encode('é', 'ISO-8859-1'))", `"E9"`,
			withPattern(schema.Bytes, findCharset, encodeText)},
		{"decode(value any, more any...)", "`decode(bytes, charset)` is the inverse of `encode`. `decode(value, search, result, ..., [otherwise])` gives the result whose search equals the value; two nulls are equal.",
			"decode('S', 'B', 'buy', 'S', 'sell', '?')", `"sell"`, (*checker).decode},
		{"bin(value long)", "A number in binary.", "bin(5)", `"101"`, returns(text, printer(func(dst []byte, n int64) []byte { return strconv.AppendUint(dst, uint64(n), 2) }))},
		{"url_encode(text string)", "Escaped for the query of a URL.", "url_encode('a b&c')", `"a+b%26c"`, returns(text, total1(encodeURL))},
		{"url_decode(text string)", "The inverse of `url_encode`.", "url_decode('a+b%26c')", `"a b&c"`, returns(text, map1(decodeURL))},
		{"parse_url(url string, part string, [key string])", "The `PROTOCOL`, `HOST`, `PATH`, `QUERY` or `REF` of a URL, or one key's value in its query, as written.",
			"parse_url('https://example.com/a?id=7', 'QUERY', 'id')", `"7"`, (*checker).parseURL},
		{"to_json(value any)", "As JSON, written as an output would write it.", "to_json(array(1, 2))", `"[1,2]"`,
			func(c *checker, args []*node) *node {
				t := c.storable(args[0].typ)
				return c.apply(text, columnPrinter(t, schema.AppendJSON), c.cast(args[0], t))
			}},
		{"get_json_object(json string, path string)", "The part of JSON text at a path such as `$.items[0].id`, or null. For whole records the component `parse` is much faster.",
			`get_json_object('{"a": [{"b": "x"}]}', '$.a[0].b')`, `"x"`, withPattern(text, compileJSONPath, followJSONPath)},
		{"format_number(value number, digits int)", "With commas between thousands, rounded as by `bround`.", "format_number(1234567.891, 2)", `"1,234,567.89"`, (*checker).formatNumber},
		{"format_string|printf(format string, [values any...])", "The values put into a format with `%s`, `%d`, `%x`, `%f` and `%e`, which take flags, a width and a precision.",
			"format_string('%s-%05d', 'A', 42)", `"A-00042"`, (*checker).formatString},
		{"string(value any)", "Short for `CAST(value AS string)`.", "string(1.50)", `"1.50"`, converting(text)},
		{"int(value any)", "Short for `CAST(value AS int)`.", "int(-1.9)", "-1", converting(schema.Int)},
		{"bigint(value any)", "Short for `CAST(value AS long)`.", "bigint('9007199254740993')", "9007199254740993", converting(schema.Long)},
		{"float(value any)", "Short for `CAST(value AS float)`.", "float('0.1')", "0.1", converting(schema.Float)},
		{"double(value any)", "Short for `CAST(value AS double)`.", "double(1)", "1.0", converting(schema.Double)},
		{"boolean(value any)", "Short for `CAST(value AS boolean)`.", "boolean('yes')", "true", converting(schema.Boolean)},
		{"binary(value any)", "Short for `CAST(value AS bytes)`: the UTF-8 of a string.", "hex(binary('é'))", `"C3A9"`, converting(schema.Bytes)},
		{"date(value any)", "Short for `CAST(value AS date)`.", "date('2024-01-31 10:15:00')", `"2024-01-31"`, converting(schema.Date)},
		{"timestamp(value any)", "Short for `CAST(value AS timestamp)`.", "timestamp('2024-01-31T10:15:00+01:00')", `"2024-01-31T09:15:00Z"`, converting(schema.Timestamp)},
	}
}

func decodeBase64(dst []byte, text string) ([]byte, error) {
	dst, err := base64.RawStdEncoding.AppendDecode(dst, asBytes(strings.TrimRight(text, "=\r\n")))
	if err != nil {
		return dst, fmt.Errorf("%s is not base64", schema.Quote(asBytes(text)))
	}
	return dst, nil
}

func (c *checker) hex(args []*node) *node {
	write, t := printer(func(dst []byte, data string) []byte { return hex.AppendEncode(dst, asBytes(data)) }), schema.Bytes
	if isNumeric(args[0].typ) {
		write, t = printer(func(dst []byte, n int64) []byte { return strconv.AppendUint(dst, uint64(n), 16) }), schema.Long
	}
	return functionsByName()["upper"].build(c, []*node{c.apply(schema.String, write, c.cast(args[0], t))})
}

func decodeHex(dst []byte, text string) ([]byte, error) {
	if len(text)%2 == 1 {
		text = "0" + text
	}
	dst, err := hex.AppendDecode(dst, asBytes(text))
	if err != nil {
		return dst, errNull
	}
	return dst, nil
}

// encodeURL differs from Go's escaping in the two characters in which Java's does.
func encodeURL(text string) string {
	return strings.ReplaceAll(strings.ReplaceAll(url.QueryEscape(text), "~", "%7E"), "%2A", "*")
}

func decodeURL(text string) (string, error) {
	decoded, err := url.QueryUnescape(text)
	if err != nil {
		return "", err
	}
	return decoded, schema.CheckUTF8(asBytes(decoded))
}

func (c *checker) parseURL(args []*node) *node {
	parts := map[string]func(*url.URL) string{
		"PROTOCOL": func(u *url.URL) string { return u.Scheme }, "HOST": (*url.URL).Hostname, "PATH": (*url.URL).EscapedPath,
		"QUERY": func(u *url.URL) string { return u.RawQuery }, "REF": (*url.URL).EscapedFragment,
	}
	name := fixed[string](c, args[1], "the part")
	part, ok := parts[name]
	if !ok {
		c.must(schema.Unknown("part", name, sortedKeys(parts)))
	}
	found := c.apply(schema.String, map1(func(text string) (string, error) {
		parsed, err := url.Parse(text)
		if err != nil {
			return "", errors.New("the text is not a valid URL") // which may hold a password, so it is not shown
		}
		if value := part(parsed); value != "" || name == "PATH" {
			return value, schema.CheckUTF8(asBytes(value))
		}
		return "", errNull
	}), args[0])
	if len(args) == 2 {
		return found
	}
	if name != "QUERY" {
		c.refuse("only the QUERY of a URL has keys")
	}
	return c.apply(schema.String, map2(func(query, key string) (string, error) {
		for pair := range strings.SplitSeq(query, "&") {
			if name, value, ok := strings.Cut(pair, "="); ok && name == key {
				return value, nil
			}
		}
		return "", errNull
	}), found, args[2])
}

func findCharset(name string) (encoding.Encoding, error) {
	charsets := map[string]encoding.Encoding{
		"UTF-8": unicode.UTF8, "ISO-8859-1": charmap.ISO8859_1, "WINDOWS-1252": charmap.Windows1252,
		"UTF-16":   unicode.UTF16(unicode.BigEndian, unicode.UseBOM),
		"UTF-16BE": unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM),
		"UTF-16LE": unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM),
	}
	if charset, ok := charsets[strings.ToUpper(name)]; ok {
		return charset, nil
	}
	return nil, schema.Unknown("character set", name, sortedKeys(charsets))
}

func encodeText(text string, charset encoding.Encoding) (string, error) {
	encoded, err := charset.NewEncoder().String(text)
	if err != nil {
		return "", fmt.Errorf("%s cannot be written in %s", schema.Quote(asBytes(text)), charset)
	}
	return encoded, nil
}

// decodeText must notice the replacement characters that a decoder puts for bad bytes, without an error.
func decodeText(data string, charset encoding.Encoding) (string, error) {
	text, err := charset.NewDecoder().String(data)
	if err == nil && strings.ContainsRune(text, utf8.RuneError) {
		if again, _ := encodeText(text, charset); again != data {
			return "", fmt.Errorf("%s is not valid %s", schema.Quote(asBytes(data)), charset)
		}
	}
	return text, err
}

func (c *checker) decode(args []*node) *node {
	if len(args) == 2 {
		return withPattern(schema.String, findCharset, decodeText)(c, []*node{c.cast(args[0], schema.Bytes), c.text(args[1])})
	}
	if len(args)%2 == 1 {
		args = append(args, nullOf(arrow.Null))
	}
	return c.chooseByValue("<=>", args)
}

// jsonStep is a member's name, or if index is not negative, an element.
type jsonStep struct {
	name  string
	index int
}

func compileJSONPath(path string) ([]jsonStep, error) {
	next := regexp.MustCompile(`^(?:\.([^.\[*]+)|\['([^']*)'\]|\[(\d{1,9})\])`)
	var steps []jsonStep
	rest, ok := strings.CutPrefix(path, "$")
	for ok && rest != "" {
		match := next.FindStringSubmatch(rest)
		ok = match != nil
		if ok {
			step := jsonStep{name: match[1] + match[2], index: -1}
			if match[3] != "" {
				step.index, _ = strconv.Atoi(match[3])
			}
			steps, rest = append(steps, step), rest[len(match[0]):]
		}
	}
	if !ok {
		return nil, fmt.Errorf("%s is not a path such as $.items[0].id", schema.Quote([]byte(path)))
	}
	return steps, nil
}

func followJSONPath(text string, steps []jsonStep) (string, error) {
	value := json.RawMessage(asBytes(text))
	for _, step := range steps {
		var members map[string]json.RawMessage
		var elements []json.RawMessage
		switch {
		case step.index < 0 && json.Unmarshal(value, &members) == nil:
			value = members[step.name]
		case step.index >= 0 && json.Unmarshal(value, &elements) == nil && step.index < len(elements):
			value = elements[step.index]
		default:
			return "", errNull
		}
	}
	var compact bytes.Buffer
	if json.Compact(&compact, value) != nil || compact.String() == "null" {
		return "", errNull
	}
	found := compact.String()
	if found[0] == '"' {
		err := json.Unmarshal(value, &found)
		return found, err
	}
	return found, nil
}

func (c *checker) formatNumber(args []*node) *node {
	digits := int(fixed[int32](c, args[1], "the digits"))
	if digits < 0 || digits > wordDigits {
		c.refuse("format_number writes 0 to %d digits after the point", wordDigits)
	}
	var plain *node
	if isFloating(args[0].typ) {
		plain = c.apply(schema.String, printer(func(dst []byte, x float64) []byte {
			return strconv.AppendFloat(dst, x, 'f', digits, 64)
		}), c.cast(args[0], schema.Double))
	} else {
		plain = c.text(c.cast(c.roundDecimal(c.asDecimal(args[0]), digits, halfEven), schema.Decimal(schema.MaxPrecision, digits)))
	}
	return c.apply(schema.String, printer(groupThousands), plain)
}

func groupThousands(dst []byte, number string) []byte {
	whole, _, _ := strings.Cut(number, ".")
	for i := range len(whole) {
		if i > 0 && isDigit(whole[i-1]) && (len(whole)-i)%3 == 0 {
			dst = append(dst, ',')
		}
		dst = append(dst, whole[i])
	}
	return append(dst, number[len(whole):]...)
}

// formatString turns each verb into a string of its own, and joins them with the text between.
func (c *checker) formatString(args []*node) *node {
	format, values := fixed[string](c, args[0], "the format"), args[1:]
	var parts []*node
	for _, piece := range regexp.MustCompile(`%[-+ 0]*\d{0,4}(\.\d{1,2})?[sdxXfe]|%%?|[^%]+`).FindAllString(format, -1) {
		switch {
		case piece == "%":
			c.refuse("a format takes %%s, %%d, %%x, %%f, %%e and %%%%, with flags, a width and a precision as in %%08.2f")
		case piece == "%%" || piece[0] != '%':
			parts = append(parts, constantOf(schema.String, strings.TrimPrefix(piece, "%")))
		case len(values) == 0:
			c.refuse("the format has no value for %s", piece)
		default:
			parts, values = append(parts, c.formatted(piece, values[0])), values[1:]
		}
	}
	return c.concat(append(parts, constantOf(schema.String, "")))
}

func (c *checker) formatted(verb string, value *node) *node {
	var text *node
	switch letter := verb[len(verb)-1]; {
	case letter == 's':
		text = c.apply(schema.String, printf[string](verb), c.cast(value, schema.String))
	case letter == 'e':
		text = c.apply(schema.String, printf[float64](verb), c.cast(c.numeric(value), schema.Double))
	case letter == 'f':
		digits := 6
		if _, precision, ok := strings.Cut(verb[:len(verb)-1], "."); ok {
			digits, _ = strconv.Atoi(precision)
		}
		// Java rounds the printed digits half up, where Go rounds the binary value.
		rounded := rounder(halfUp)(c, []*node{c.numeric(value), constantOf(schema.Int, int32(digits))})
		if rounded.is(arrow.DECIMAL128) {
			_, scale := digitsOf(rounded.typ)
			text = c.apply(schema.String, printer(func(dst []byte, d decimal) []byte { return fmt.Appendf(dst, verb, decimalToBigFloat(d, scale)) }), rounded)
		} else {
			text = c.apply(schema.String, printf[float64](verb), c.cast(rounded, schema.Double))
		}
	case !isIntegral(value.typ):
		c.refuse("%s needs a whole number, not a value of type %s", verb, typeName(value.typ))
	case letter == 'd':
		text = c.apply(schema.String, printf[int64](verb), c.cast(value, schema.Long))
	default:
		width := uint64(math.MaxUint64) >> (32 * bit(value.is(arrow.INT32))) // a negative number shows all its bits
		text = c.apply(schema.String, printer(func(dst []byte, n int64) []byte { return fmt.Appendf(dst, verb, uint64(n)&width) }), c.cast(value, schema.Long))
	}
	layout := regexp.MustCompile(`^%[+ 0]*(-?)[-+ 0]*(\d*).*`).ReplaceAllString(verb, "%${1}${2}s")
	return c.coalesce([]*node{text, constantOf(schema.String, fmt.Sprintf(layout, "null"))})
}

func printf[T any](verb string) kernel {
	return printer(func(dst []byte, value T) []byte { return fmt.Appendf(dst, verb, value) })
}
