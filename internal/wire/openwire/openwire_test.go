package openwire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"go.uber.org/goleak"

	"github.com/jobrun/jobrun/internal/wire/mq"
	"github.com/jobrun/jobrun/schema"
)

// The real brokers and their Java clients are tested in components/jms.
func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// dispatched returns the frame in which a broker would deliver a message.
func dispatched(m mq.Outgoing, compress bool) []byte {
	c := newConn(nil)
	c.compress = compress
	var sent, e encoder
	c.appendMessage(&sent, m, 0)
	e.begin(messageDispatch, 0)
	e.id(consumerIDType, c.id, sessionNumber, 1)
	e.destination(m.Destination)
	e.bool(true)
	e.raw(sent.out[4:])
	e.int(0)
	e.end()
	return e.out
}

// receiveAll reads a broker's stream up to its first fault.
func receiveAll(stream io.Reader) (messages []mq.Incoming, c *Conn, err error) {
	c = newConn(nil)
	c.frames.From = stream
	c.subscription.Store(&Subscription{
		conn: c, first: 1, received: []int{0}, source: mq.Source{Destinations: []string{"/queue/q"}},
		deliver: func(m mq.Incoming) { messages = append(messages, m) },
	})
	err = c.receive()
	return messages, c, err
}

func samples() []mq.Outgoing {
	room := make([]byte, 8)
	entries := mq.AppendEntry(nil, "n", mq.Number(mq.Short, 0xFED4, room))
	entries = mq.AppendEntry(entries, "é", mq.Value{Type: mq.String, Data: []byte("😀")})
	entries = mq.AppendEntry(entries, "list", mq.Value{Type: mq.NestedList, Data: []byte{0, 0, 0, 2, byte(mq.Null), byte(mq.Char), 0, '"'}})
	h := &mq.Header{
		Destination: []byte("/queue/q"), ReplyTo: []byte("/remote-temp-topic/ID:a:1"), CorrelationID: []byte("\x00😀"),
		GroupID: []byte("g"), Type: []byte{}, Properties: entries, Expires: 5, Priority: 9, Persistent: true,
	}
	return []mq.Outgoing{
		{Header: h, Kind: mq.Text, Body: []byte("a\x00😀")}, {Header: h, Kind: mq.Bytes, Body: []byte{0, 0xFF}},
		{Header: h, Kind: mq.Map, Body: entries}, {Header: h, Kind: mq.Stream, Body: []byte{byte(mq.Boolean), 1}},
		{Header: h, Kind: mq.Object, Body: []byte{0xAC, 0xED}}, {Header: h, Kind: mq.Empty},
	}
}

func TestMessagesComeBackAsTheyWereSent(t *testing.T) {
	for _, compress := range []bool{false, true} {
		for _, sent := range samples() {
			got, _, err := receiveAll(iotest.OneByteReader(bytes.NewReader(dispatched(sent, compress))))
			if len(got) != 1 || got[0].Kind != sent.Kind || !bytes.Equal(got[0].Body, sent.Body) {
				t.Fatalf("%v came back as %v: %v", sent, got, err)
			}
			var h mq.Header
			if _, err := ReadHeader(got[0].Head, &h, nil); err != nil || !bytes.HasSuffix(h.Properties, sent.Properties) {
				t.Fatalf("got %+v: %v", h, err)
			}
			h.ID, h.Properties = nil, sent.Properties
			if !reflect.DeepEqual(&h, sent.Header) {
				t.Fatalf("got %+v, want %+v", h, sent.Header)
			}
		}
	}
}

// FuzzReceive checks that whatever is delivered can be decoded, shown and acknowledged.
func FuzzReceive(f *testing.F) {
	for i, m := range samples() {
		f.Add(dispatched(m, i%2 == 1))
	}
	f.Add([]byte("\x00\x00\x00\x10\x10\x00\x00\x00\x00\x00\x01\x01\x00\x01E\x01\x00\x01m\x00"))
	f.Fuzz(func(t *testing.T, stream []byte) {
		messages, c, _ := receiveAll(bytes.NewReader(stream))
		if cap(c.frames.Rest) > 2*len(stream)+64<<10 {
			t.Fatalf("%d bytes took a buffer of %d", len(stream), cap(c.frames.Rest))
		}
		for _, m := range messages {
			var h mq.Header
			_, _ = ReadHeader(m.Head, &h, nil)
			if id := AppendID(nil, m.Head); !bytes.HasPrefix(id, h.ID) {
				t.Fatalf("the id is both %q and %q", id, h.ID)
			}
			texts := [][]byte{mq.AppendJSON(nil, h.Properties, true)}
			if m.Kind == mq.Map || m.Kind == mq.Stream {
				texts = append(texts, mq.AppendJSON(nil, m.Body, m.Kind == mq.Map))
			}
			for _, text := range texts {
				if !json.Valid(text) {
					t.Fatalf("%q is not JSON", text)
				}
			}
			checkTextOfValues(t, h.Properties)
		}
		c.subscription.Load().appendAcks(new(encoder), messages, true)
	})
}

func checkTextOfValues(t *testing.T, entries []byte) {
	t.Helper()
	for _, value := range mq.Entries(entries) {
		text := value.AppendText(nil)
		again, err := mq.ParseValue(value.Type.String(), text, make([]byte, 8))
		if utf8.Valid(text) && (err != nil || !bytes.Equal(again.AppendText(nil), text)) {
			t.Fatalf("the %v %q came back as %v: %v", value.Type, text, again, err)
		}
	}
}

func TestFramesPastTheLimitsAreRefused(t *testing.T) {
	whole := dispatched(samples()[0], false)
	cut := binary.BigEndian.AppendUint32(nil, 60)
	for stream, want := range map[string]error{
		string(binary.BigEndian.AppendUint32(nil, MaxFrameBytes+1)) + "a": mq.ErrOversize,
		string(binary.BigEndian.AppendUint32(nil, MaxFrameBytes)) + "a":   io.EOF,
		"\xFF\xFF\xFF\xFF\x01":              mq.ErrOversize,
		"\x00\x00\x00\x00":                  ErrNotOpenWire,
		string(append(cut, whole[4:64]...)): ErrNotOpenWire,
	} {
		got, c, err := receiveAll(strings.NewReader(stream))
		if !errors.Is(err, want) || len(got) > 0 || cap(c.frames.Rest) > 64<<10 {
			t.Errorf("%.20q: got %v with a buffer of %d, want %v", stream, err, cap(c.frames.Rest), want)
		}
	}
}

func TestBodiesPastTheLimitsAreDamaged(t *testing.T) {
	deep := append(bytes.Repeat([]byte{byte(mq.NestedList), 0, 0, 0, 1}, mq.MaxNesting+1), byte(mq.Null))
	for name, m := range map[string]mq.Outgoing{
		"inflated": {Kind: mq.Bytes, Body: make([]byte, schema.MaxRecordBytes+5)},
		"nested":   {Kind: mq.Stream, Body: deep},
		"cut":      {Kind: mq.Stream, Body: []byte{byte(mq.ByteArray), 0x7F, 0, 0, 0}},
	} {
		m.Header = samples()[0].Header
		got, _, _ := receiveAll(bytes.NewReader(append(dispatched(m, true), dispatched(samples()[0], true)...)))
		if len(got) != 2 || got[0].Kind != mq.Damaged || got[1].Kind != mq.Text {
			t.Errorf("%s: got %d messages, or the wrong kinds", name, len(got))
		}
	}
}

// greeted connects to a broker that returns the client's greeting, lets it in, and then only answers keep-alives, if at all.
func greeted(t *testing.T, answers bool) *Conn {
	t.Helper()
	client, socket := net.Pipe()
	go func() {
		defer socket.Close()
		for frames := (mq.Slab{From: socket}); ; {
			structure, d, err := nextFrame(&frames, MaxFrameBytes)
			var e encoder
			switch {
			case err != nil:
				return
			case structure == wireFormatInfo || structure == keepAliveInfo && answers:
				e.out = append([]byte{0, 0, 0, 0, structure}, d.rest...)
			case structure == connectionInfo:
				e.begin(brokerInfo, 0)
				e.raw([]byte{0, 0, 1, 0, 0})
				e.end()
				e.begin(response, 0)
				e.int(requestID)
			default:
				continue
			}
			e.end()
			_, _ = socket.Write(e.out)
		}
	}()
	conn, err := Connect(t.Context(), client, Login{HeartBeat: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestKeepAlivesKeepAnIdleConnectionAndSilenceEndsOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		kept, silent := greeted(t, true), greeted(t, false)
		<-silent.Done()
		if time.Since(start) != 3*time.Second || !strings.Contains(silent.Err().Error(), "heart-beat") {
			t.Fatalf("after %v: %v", time.Since(start), silent.Err())
		}
		time.Sleep(time.Hour)
		if !kept.Alive() {
			t.Fatal(kept.Err())
		}
	})
}
