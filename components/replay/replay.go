// Package replay has the abilities that let `jobrun replay` feed a stored reject to the input that it came by.
// The rejects of a source that lacks them are stored all the same.
package replay

import (
	"bytes"
	"encoding/base64"
	"strings"
	"unicode/utf8"

	"github.com/jobrun/jobrun/components"
)

// Envelope is what a message had beside its data. Values that are not text are spelled by [Text].
type Envelope struct {
	// Metadata has what the transport knows of the message, by the names of the input's metadata items.
	Metadata   map[string]string   `json:"metadata,omitempty"`
	Headers    map[string][]string `json:"headers,omitempty"`
	Properties map[string]string   `json:"properties,omitempty"`
	// Wire has whatever else the input needs to make the same message again, in a form of its own.
	Wire []byte `json:"wire,omitempty"`
}

// Origin is a [components.Origin] whose units have envelopes. A source that embeds
// a [components.Reader] gives its type of message the method Envelope() instead.
type Origin interface {
	Envelope(unit int) Envelope
}

// EnvelopeOf returns a unit's envelope, which may be empty.
func EnvelopeOf(origin components.Origin, unit int) Envelope {
	switch origin := origin.(type) {
	case Origin:
		return origin.Envelope(unit)
	case interface{ Message(int) components.Message }:
		if message, ok := origin.Message(unit).(interface{ Envelope() Envelope }); ok {
			return message.Envelope()
		}
	}
	return Envelope{}
}

// Message is a unit as a reject has kept it. The envelope is empty if the reject came from a reject port or an early release.
type Message struct {
	// Place and Data are what [components.Origin] gave.
	Place string
	Data  []byte
	Envelope
}

// Source can decode its units again. It has been planned, and is not open.
type Source interface {
	// Gave reports whether a unit with this place can be one of the source's. It decides among several sources.
	Gave(place string) bool
	// Decode emits the messages as if they had just been read, each as the unit with its index, and rejects those that it cannot.
	Decode(messages []Message, out *components.Output) error
}

const base64Prefix = "base64:"

// AppendText appends bytes as they are if they are text, and else in base64 behind a prefix.
func AppendText(dst, value []byte) []byte {
	if utf8.Valid(value) && !bytes.HasPrefix(value, []byte(base64Prefix)) {
		return append(dst, value...)
	}
	return base64.StdEncoding.AppendEncode(append(dst, base64Prefix...), value)
}

// Text is [AppendText] for a string.
func Text(value []byte) string { return string(AppendText(nil, value)) }

// Bytes undoes [Text].
func Bytes(text string) []byte {
	if coded, ok := strings.CutPrefix(text, base64Prefix); ok {
		if value, err := base64.StdEncoding.DecodeString(coded); err == nil {
			return value
		}
	}
	return []byte(text)
}
