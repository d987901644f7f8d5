// Package transcode turns bytes into the text of a format and back: it undoes and applies character sets and compression.
package transcode

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"strings"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/htmlindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ByteOrderMark is that of UTF-8.
const ByteOrderMark = "\uFEFF"

// Charset returns the named character set, or nil for UTF-8.
func Charset(name string) (encoding.Encoding, error) {
	if name == "" {
		return nil, nil
	}
	charset, err := htmlindex.Get(name)
	if err != nil {
		return nil, fmt.Errorf("unknown encoding %q; some names are utf-8, utf-16, windows-1252, iso-8859-15 and shift_jis", name)
	}
	if charset == unicode.UTF8 {
		return nil, nil
	}
	return charset, nil
}

// NeedsMark reports whether readers know the character set only by a byte-order mark.
func NeedsMark(charset encoding.Encoding) bool {
	name, _ := htmlindex.Name(charset)
	return strings.HasPrefix(name, "utf-16")
}

// ToUTF8 returns the text of r without a byte-order mark, which overrides charset.
// UTF-8 passes untouched, so that the formats see and reject its bad bytes.
func ToUTF8(r io.Reader, charset encoding.Encoding) (io.Reader, error) {
	start := make([]byte, len(ByteOrderMark))
	n, err := io.ReadFull(r, start)
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, err
	}
	if string(start) == ByteOrderMark {
		return r, nil
	}
	r = io.MultiReader(bytes.NewReader(start[:n]), r)
	if charset == nil {
		if start[0] < 0xFE { // only the marks of UTF-16 start higher
			return r, nil
		}
		charset = encoding.Nop
	}
	return transform.NewReader(r, unicode.BOMOverride(charset.NewDecoder())), nil
}
