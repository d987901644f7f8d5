package mq

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
	"unicode/utf8"
)

// Java writes text in modified UTF-8, in which NUL is C0 80 and a character above U+FFFF is two
// surrogates of three bytes each. In a text body, real UTF-8 makes getText throw (AMQ-8398).

// AppendJavaText appends valid UTF-8 as modified UTF-8.
func AppendJavaText(dst, text []byte) []byte {
	if isPlainASCII(text) {
		return append(dst, text...)
	}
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
		dst = appendSurrogate(appendSurrogate(dst, high), low)
	}
	return append(dst, text[copied:]...)
}

// FromJavaText turns modified UTF-8 into UTF-8, and copies only if it must. All else stays as it is.
func FromJavaText(text []byte) []byte {
	if bytes.IndexByte(text, 0xED) < 0 && bytes.IndexByte(text, 0xC0) < 0 {
		return text
	}
	plain := make([]byte, 0, len(text))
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

func appendSurrogate(dst []byte, half rune) []byte {
	return append(dst, 0xED, 0x80|byte(half>>6&0x3F), 0x80|byte(half&0x3F))
}

func isSurrogate(b []byte, half byte) bool {
	return b[0] == 0xED && b[1]&0xF0 == half && b[2]&0xC0 == 0x80
}

func surrogate(b []byte) rune { return 0xD000 | rune(b[1]&0x3F)<<6 | rune(b[2]&0x3F) }

// isPlainASCII reports whether every byte lies from 1 to 127, looking at eight at a time.
func isPlainASCII(text []byte) bool {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	var seen uint64
	for ; len(text) >= 8; text = text[8:] {
		word := binary.LittleEndian.Uint64(text)
		seen |= word | (word - ones)
	}
	for _, b := range text {
		seen |= uint64(b | (b - 1))
	}
	return seen&highs == 0
}
