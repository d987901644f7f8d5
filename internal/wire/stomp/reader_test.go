package stomp

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"github.com/go-stomp/stomp/v3/frame"
	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/internal/wire/mq"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// FuzzReader checks that every frame we take reads the same with the frame package.
func FuzzReader(f *testing.F) {
	f.Add([]byte("\n\r\nMESSAGE\r\na:1\\c\\n\\\\\\x\r\na:2\n\r\nbody\x00\nRECEIPT\nreceipt-id:7\n\n\x00"))
	f.Add([]byte("MESSAGE\ncontent-length:3\ncontent-length:1\n\na\x00b\x00ERROR\n\n\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		ours, theirs := reader{mq.Slab{From: iotest.OneByteReader(bytes.NewReader(stream))}}, frame.NewReader(bytes.NewReader(stream))
		for {
			got, err := ours.next()
			if err != nil {
				return
			}
			var want *frame.Frame
			for want == nil {
				if want, err = theirs.Read(); err != nil {
					return // it also refuses a header without a colon
				}
			}
			if got.Command != want.Command || !bytes.Equal(got.Body, want.Body) {
				t.Fatalf("got %+v, want %+v", got, want)
			}
			i := 0
			for name, value := range got.Headers() {
				if wantName, wantValue := want.Header.GetAt(i); string(name) != wantName || string(value) != wantValue {
					t.Fatalf("got %q:%q, want %q:%q", name, value, wantName, wantValue)
				}
				i++
			}
		}
	})
}

func TestFramesSurviveLaterReads(t *testing.T) {
	var stream []byte
	body := func(i int) string { return strings.Repeat(string(rune('a'+i%26)), i*i) }
	for i := range 400 {
		stream = append(append(stream, "MESSAGE\nn:1\n\n"+body(i)...), 0, '\n')
	}
	r := reader{mq.Slab{From: iotest.HalfReader(bytes.NewReader(stream))}}
	frames := make([]Frame, 400)
	for i := range frames {
		var err error
		if frames[i], err = r.next(); err != nil {
			t.Fatal(err)
		}
	}
	for i, f := range frames {
		if string(f.Body) != body(i) {
			t.Fatalf("frame %d changed", i)
		}
	}
}

func TestBadStreams(t *testing.T) {
	for stream, want := range map[string]error{
		"HTTP/1.1 400 Bad Request\r\n":              ErrNotSTOMP,
		"\x15\x03\x03\x00\x02\x02\x50":              ErrNotSTOMP,
		"MESSAGE\ncontent-length:-1\n\n\x00":        ErrNotSTOMP,
		"MESSAGE\ncontent-length:1\n\nab\x00":       ErrNotSTOMP,
		"MESSAGE\ncontent-length:4000000000\n\n":    mq.ErrOversize,
		"MESSAGE\ncontent-length:60000000\n\nshort": io.EOF,
		"MESSAGE\n\ncut":                            io.EOF,
	} {
		r := reader{mq.Slab{From: strings.NewReader(stream)}}
		if _, err := r.next(); !errors.Is(err, want) || cap(r.Rest) > 64<<10 {
			t.Errorf("%q: got %v with a buffer of %d, want %v", stream, err, cap(r.Rest), want)
		}
	}
}

func TestJavaTextIsModifiedUTF8(t *testing.T) {
	if got := mq.AppendJavaText(nil, []byte("é\x00😀한")); string(got) != "é\xC0\x80\xED\xA0\xBD\xED\xB8\x80한" {
		t.Fatalf("got %x", got)
	}
}

func FuzzTextRoundTrip(f *testing.F) {
	f.Add([]byte("a:\\c\r\n\x00😀한\U0010FFFF"))
	f.Add([]byte("\xED\xA0\xBD\xC0"))
	f.Fuzz(func(t *testing.T, text []byte) {
		header := Frame{Head: AppendHeader(nil, "h", text)}
		if got, _ := header.Header("h"); !bytes.Equal(got, text) || bytes.Count(header.Head, []byte("\n")) != 1 {
			t.Fatalf("header %q came back as %q", text, got)
		}
		wire := bytes.Clone(text)
		if utf8.Valid(text) {
			wire = mq.AppendJavaText(nil, text)
		}
		if got := mq.FromJavaText(wire); utf8.Valid(text) && !bytes.Equal(got, text) {
			t.Fatalf("body %q came back as %q", text, got)
		}
	})
}
