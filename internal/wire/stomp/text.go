package stomp

import (
	"bytes"
	"unicode/utf16"
	"unicode/utf8"
)

// AppendHeader appends one header line. The name must need no escaping.
func AppendHeader(dst []byte, name string, value []byte) []byte {
	dst = append(append(dst, name...), ':')
	for _, b := range value {
		switch b {
		case '\\':
			dst = append(dst, `\\`...)
		case ':':
			dst = append(dst, `\c`...)
		case '\n':
			dst = append(dst, `\n`...)
		case '\r':
			dst = append(dst, `\r`...)
		default:
			dst = append(dst, b)
		}
	}
	return append(dst, '\n')
}

// unescape undoes AppendHeader, and copies only if it must.
func unescape(value []byte) []byte {
	if bytes.IndexByte(value, '\\') < 0 {
		return value
	}
	plain := make([]byte, 0, len(value))
	for i := 0; i < len(value); i++ {
		b := value[i]
		if b == '\\' && i+1 < len(value) {
			if code := bytes.IndexByte([]byte(`\cnr`), value[i+1]); code >= 0 {
				b = "\\:\n\r"[code]
				i++
			}
		}
		plain = append(plain, b)
	}
	return plain
}

// ActiveMQ Classic passes the bytes of a text body straight to and from Java's
// modified UTF-8, in which NUL is C0 80 and a character above U+FFFF is two
// surrogates of three bytes each. Real UTF-8 makes getText throw (AMQ-8398).

// appendJavaText appends valid UTF-8 as modified UTF-8.
func appendJavaText(dst, text []byte) []byte {
	copied := 0
	for i, b := range text {
		if b-1 < 0xF0-1 { // neither NUL nor the start of four bytes
			continue
		}
		dst = append(dst, text[copied:i]...)
		r, size := utf8.DecodeRune(text[i:])
		copied = i + size
		if r == 0 {
			dst = append(dst, 0xC0, 0x80)
			continue
		}
		high, low := utf16.EncodeRune(r)
		dst = append(dst, 0xED, 0x80|byte(high>>6&0x3F), 0x80|byte(high&0x3F), 0xED, 0x80|byte(low>>6&0x3F), 0x80|byte(low&0x3F))
	}
	return append(dst, text[copied:]...)
}

// fromJavaText turns modified UTF-8 into UTF-8, in place. All else stays as it is.
func fromJavaText(text []byte) []byte {
	if bytes.IndexByte(text, 0xED) < 0 && bytes.IndexByte(text, 0xC0) < 0 {
		return text
	}
	plain := text[:0]
	for len(text) > 0 {
		switch {
		case len(text) >= 2 && text[0] == 0xC0 && text[1] == 0x80:
			plain, text = append(plain, 0), text[2:]
		case len(text) >= 6 && isSurrogate(text, 0xA0) && isSurrogate(text[3:], 0xB0):
			r := utf16.DecodeRune(surrogate(text), surrogate(text[3:]))
			plain, text = utf8.AppendRune(plain, r), text[6:]
		default:
			plain, text = append(plain, text[0]), text[1:]
		}
	}
	return plain
}

func isSurrogate(b []byte, half byte) bool {
	return b[0] == 0xED && b[1]&0xF0 == half && b[2]&0xC0 == 0x80
}

func surrogate(b []byte) rune { return 0xD000 | rune(b[1]&0x3F)<<6 | rune(b[2]&0x3F) }
