package rv

import (
	"bytes"
	"errors"
	"fmt"
	"unicode/utf8"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/ianaindex"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Charset is the character set of strings, names and subjects, which the wire does not tell. The zero value is UTF-8.
type Charset struct{ encoding encoding.Encoding }

// CharsetOf returns the character set with an IANA name.
func CharsetOf(name string) (Charset, error) {
	found, err := ianaindex.IANA.Encoding(name)
	if err != nil || found == nil {
		return Charset{}, fmt.Errorf("unknown encoding %q; some names are utf-8, iso-8859-1, windows-1252 and shift_jis", name)
	}
	if found == unicode.UTF8 {
		return Charset{}, nil
	}
	// The wire needs dots and zeros to be themselves. The last bytes are escapes in the 7-bit sets.
	const probe = "az.*>\x00\x1b$B~{"
	if read, _ := found.NewDecoder().String(probe); read != probe {
		return Charset{}, fmt.Errorf("%s does not extend ASCII, so Rendezvous cannot carry it", name)
	}
	return Charset{found}, nil
}

var (
	errUndecodable = errors.New("its text is not in the connection's encoding; name the sender's, such as encoding: iso-8859-1")
	errUnencodable = errors.New("it has a character that the connection's encoding lacks")
)

// converter changes the character set of text, for one goroutine. Each result is valid until the next call.
type converter struct {
	Charset
	decoder, encoder transform.Transformer
	buffer           []byte
}

func isASCII(text []byte) bool {
	for _, c := range text {
		if c >= utf8.RuneSelf {
			return false
		}
	}
	return true
}

// decode returns valid UTF-8.
func (c *converter) decode(text []byte) (_ []byte, err error) {
	switch {
	case c.encoding == nil && !utf8.Valid(text):
		return nil, errUndecodable
	case c.encoding == nil || isASCII(text):
		return text, nil
	case c.decoder == nil:
		c.decoder = c.encoding.NewDecoder()
	}
	c.buffer, _, err = transform.Append(c.decoder, c.buffer[:0], text)
	if err != nil || bytes.Contains(c.buffer, []byte("\uFFFD")) {
		return nil, errUndecodable
	}
	return c.buffer, nil
}

func (c *converter) encode(text []byte) (_ []byte, err error) {
	switch {
	case c.encoding == nil || isASCII(text):
		return text, nil
	case c.encoder == nil:
		c.encoder = c.encoding.NewEncoder()
	}
	c.buffer, _, err = transform.Append(c.encoder, c.buffer[:0], text)
	if err != nil {
		return nil, errUnencodable
	}
	return c.buffer, nil
}

// Decode returns text as UTF-8, with a replacement character for what cannot be read.
func (c Charset) Decode(text []byte) []byte {
	if decoded, err := (&converter{Charset: c}).decode(text); err == nil {
		return decoded
	}
	return bytes.ToValidUTF8(text, []byte("\uFFFD"))
}
