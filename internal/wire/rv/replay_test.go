package rv

import (
	"bytes"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/must"
)

// recording is a message, or a conversation, as sassrv and its library raimd wrote it.
type recording struct {
	From, Hex string
	Fields    []recordedField
	Frames    []recording
}

type recordedField struct {
	Name  *string
	ID    uint16
	Type  string
	Value json.RawMessage
}

func recorded(t testing.TB, name string) recording {
	t.Helper()
	text, err := os.ReadFile(filepath.Join("testdata", name+".json"))
	must.Succeed(t, err)
	return parse[recording](text)
}

func (r recording) bytes() []byte { return must.Get(hex.DecodeString(r.Hex)) }

func parse[T any](text []byte) (value T) {
	err := json.Unmarshal(text, &value)
	return must.Get(value, err)
}

func encodeRecorded(fields []recordedField) []byte {
	var encoded []Field
	for _, r := range fields {
		f := recordedValue(r.Type, r.Value)
		if f.ID = r.ID; r.Name != nil {
			f.Name = []byte(*r.Name)
		}
		encoded = append(encoded, f)
	}
	return Message(encoded...)
}

// recordedText expands the short form of a long value.
func recordedText(value []byte, isHex bool) []byte {
	long := struct {
		Repeat string
		Length int
	}{Length: -1}
	if json.Unmarshal(value, &long) != nil {
		long.Repeat = parse[string](value)
	}
	text := []byte(long.Repeat)
	if isHex {
		text = must.Get(hex.DecodeString(long.Repeat))
	}
	if long.Length >= 0 {
		text = bytes.Repeat(text, long.Length/len(text)+1)[:long.Length]
	}
	return text
}

func recordedValue(kind string, value []byte) (f Field) {
	if element, isArray := strings.CutSuffix(kind, "[]"); isArray {
		elements := parse[[]json.RawMessage](value)
		if f.Type = map[string]Type{"string": TypeStringArray, "msg": TypeMessageArray}[element]; f.Type != 0 {
			f.Value = be.AppendUint32(nil, uint32(len(elements)))
		} else {
			f.Type = Type(34 + slices.Index(strings.Split("i8 u8 i16 u16 i32 u32 i64 u64 - - f32 f64", " "), element))
		}
		for _, e := range elements {
			f.Value = append(f.Value, recordedValue(element, e).Value...)
		}
		return f
	}
	switch kind {
	case "msg":
		return Field{Type: TypeMessage, Value: encodeRecorded(parse[[]recordedField](value))}
	case "subject":
		return Field{Type: TypeSubject, Value: subjectOf(parse[string](value))}
	case "string", "string_bytes":
		return Field{Type: TypeString, Value: append(recordedText(value, kind != "string"), 0)}
	case "opaque":
		return Field{Type: TypeOpaque, Value: recordedText(value, true)}
	case "bool":
		return Field{Type: TypeBool, Value: map[bool][]byte{false: {0}, true: {1}}[parse[bool](value)]}
	case "datetime":
		at := parse[struct{ Sec, Usec int64 }](value)
		return Field{Type: TypeDateTime, Value: must.Get(appendTime(nil, at.Sec, at.Usec))}
	case "ipaddr":
		return Field{Type: TypeIPData, Value: netip.MustParseAddr(parse[string](value)).AsSlice()}
	case "ipport":
		return Field{Type: TypeIPData, Value: be.AppendUint16(nil, parse[uint16](value))}
	case "f32":
		return Field{Type: TypeReal, Value: be.AppendUint32(nil, math.Float32bits(parse[float32](value)))}
	case "f64":
		return Field{Type: TypeReal, Value: be.AppendUint64(nil, math.Float64bits(parse[float64](value)))}
	}
	digits, skip := strings.Trim(string(value), `"`), 8-must.Get(strconv.Atoi(kind[1:]))/8
	if kind[0] == 'i' {
		return Field{Type: TypeInt, Value: be.AppendUint64(nil, uint64(must.Get(strconv.ParseInt(digits, 10, 64))))[skip:]}
	}
	return Field{Type: TypeUint, Value: be.AppendUint64(nil, must.Get(strconv.ParseUint(digits, 10, 64)))[skip:]}
}

func TestRecordedMessagesAreWrittenAndReadByteForByte(t *testing.T) {
	for _, name := range strings.Fields("empty scalars arrays nested ids id-only names charset sizes size-30000 size-66000") {
		r := recorded(t, "msg-"+name)
		if got := encodeRecorded(r.Fields); !bytes.Equal(got, r.bytes()) {
			t.Errorf("%s is written as %.300x", name, got)
		}
		var fields []Field
		must.Succeed(t, eachField(r.bytes(), func(f Field) error { fields = append(fields, f); return nil }))
		if len(fields) != len(r.Fields) || !bytes.Equal(Message(fields...), r.bytes()) {
			t.Errorf("%s is read as %.300v", name, fields)
		}
	}
}

func TestRecordedMessagesBecomeRows(t *testing.T) {
	latin1 := must.Get(CharsetOf("iso-8859-1"))
	for _, c := range []struct {
		name, columns string // no columns means the payload
		naming        Naming
		want          string
	}{
		{"scalars", `{yes: boolean, no: boolean, i8: int, u8: int, i16: long, u16: int, i32: int, u32: long, i64: long, u64: "decimal(20,0)", small64: int,
			f32: float, f64: double, str: string, str0: bytes, opaque: bytes, time: timestamp, epoch: date, y2100: timestamp, addr: string, port: int}`, Naming{},
			`{"yes":true,"no":false,"i8":-128,"u8":255,"i16":-32768,"u16":65535,"i32":-123456789,"u32":4000000000,"i64":-9223372036854775808,"u64":18446744073709551615,"small64":258,` +
				`"f32":1.5,"f64":-1234.5678,"str":"hello","str0":"","opaque":"AP8QeXo=","time":"2023-11-14T22:13:20.123456Z","epoch":"1970-01-01","y2100":"2100-01-01T00:00:00.999999Z","addr":"192.0.2.33","port":7500}`},
		{"scalars", `{u32: int, u64: long, f64: float, time: date, opaque: string, i32: string}`, Naming{},
			`{"u32":null,"u64":null,"f64":null,"time":null,"opaque":null,"i32":null} nulled 6`},
		{"scalars", "", Naming{},
			`{"yes":true,"no":false,"i8":-128,"u8":255,"i16":-32768,"u16":65535,"i32":-123456789,"u32":4000000000,"i64":-9223372036854775808,"u64":18446744073709551615,"small64":258,` +
				`"f32":1.5,"f64":-1234.5678,"str":"hello","str0":"","opaque":"AP8QeXo=","opaque0":"","time":"2023-11-14T22:13:20.123456Z","epoch":"1970-01-01T00:00:00Z","y2100":"2100-01-01T00:00:00.999999Z","addr":"192.0.2.33","port":7500}`},
		{"arrays", `{i8: list<int>, u8: list<long>, i16: list<int>, u16: list<int>, i32: list<int>, u32: list<int>, i64: list<long>, f32: list<double>, none: list<int>, strs: list<string>, msgs: [{k: int, s: string}], nomsgs: [{k: int}]}`, Naming{},
			`{"i8":[-128,0,127],"u8":[0,1,255],"i16":[-32768,258,32767],"u16":[258,65535],"i32":[-2147483648,16909060],"u32":null,"i64":[-9223372036854775808,72623859790382856],"f32":[1.5,-0.25],"none":[],` +
				`"strs":["one","","three"],"msgs":[{"k":1,"s":null},{"k":null,"s":null},{"k":2,"s":"x"}],"nomsgs":[]} nulled 1`},
		{"nested", `{s: string, m_s: string, m_m_deep: double, m_after: int, m: {s: string, m_deep: double}, e: {x: int}, last: boolean}`, Naming{},
			`{"s":"top","m_s":"inner","m_m_deep":2.5,"m_after":7,"m":{"s":"inner","m_deep":2.5},"e":{"x":null},"last":true}`},
		{"ids", `{a: int, a_1: int, m_a: int}`, Naming{}, `{"a":1,"a_1":null,"m_a":5}`},
		{"ids", `{a: int, a_1: int, plain: int, m_258_a_1: int}`, Naming{NameAndID: true}, `{"a":null,"a_1":1,"plain":4,"m_258_a_1":5}`},
		{"id-only", `{"1": int, "4660": double}`, Naming{}, `{"1":null,"4660":null} nulled 1`},
		{"id-only", `{"1": int, "4660": double}`, Naming{IDAsName: true}, `{"1":10,"4660":0.5}`},
		{"names", `{dup: int}`, Naming{}, `{"dup":1}`},
		{"charset", `{utf8: string, latin1: string}`, Naming{}, `{"utf8":"café","latin1":null} nulled 1`},
		{"charset", `{utf8: bytes, latin1: string}`, Naming{Charset: latin1}, `{"utf8":"Y2Fmw6k=","latin1":"café"}`},
		{"xml", `{small: string, medium: string, large: string}`, Naming{},
			fmt.Sprintf(`{"small":"<a>hi</a>","medium":%q,"large":%q}`, strings.Repeat("<b>12</b> ", 30), strings.Repeat("<b>12</b> ", 7000))},
	} {
		if got := show(c.columns, c.naming, true, recorded(t, "msg-"+c.name).bytes()); got != c.want {
			t.Errorf("%s:\n got %.900s\nwant %.900s", c.name, got, c.want)
		}
	}
}

// playDaemon sends the recorded daemon's frames to one client, and expects the recorded client's.
// The recorded client did not listen to advisories, so those frames of ours are let by.
func playDaemon(t *testing.T, script []recording) string {
	listener := must.Get(net.Listen("tcp", "127.0.0.1:0"))
	done := make(chan error)
	t.Cleanup(func() { must.Succeed(t, errors.Join(listener.Close(), <-done)) })
	play := func() error {
		socket, err := listener.Accept()
		if err != nil {
			return err
		}
		defer socket.Close()
		from := frames{from: socket}
		for i := 0; i < len(script) && err == nil; i++ {
			var got []byte
			want := script[i].bytes()
			switch {
			case script[i].From == "daemon":
				_, err = socket.Write(want)
				continue
			case script[i].Fields == nil:
				got, err = from.take(len(want))
			default:
				got, err = from.next()
			}
			if bytes.Contains(got, []byte("ERROR")) || bytes.Contains(got, []byte("WARN")) {
				i--
			} else if err == nil && !bytes.Equal(got, want) {
				err = fmt.Errorf("frame %d is %x, want %x", i, got, want)
			}
		}
		return err
	}
	go func() { done <- play() }()
	return listener.Addr().String()
}

func TestTheClientHoldsTheRecordedConversation(t *testing.T) {
	script := recorded(t, "session").Frames
	const request = 15 // the client makes no requests
	script = slices.Delete(script, request, request+1)
	var deliveries []string
	options := Options{Network: "127.0.0.1", Silence: patience, OnDelivery: func(d Delivery) {
		deliveries = append(deliveries, d.Subject.String()+" "+show("", Naming{}, true, d.Message))
	}}
	conn, err := dial(t.Context(), playDaemon(t, script), options, "6640E1EEA4482")
	must.Succeed(t, err)
	quotes, everything := subjectOf("QUOTE.*.N"), new(listens)
	everything.add(subjectOf(">"))
	conn.listens.Store(everything)
	frames, failed := encode(t, `{symbol: string, price: double}`, EncoderOptions{}, "QUOTE.ACME.N", `{"symbol":"ACME","price":17.5}`)
	must.Succeed(t, conn.write(requests("L", subjectOf("_RV.INFO.SYSTEM.LISTEN.>"), quotes), frames.Data, requests("C", quotes)))
	<-conn.Done()
	if want := []string{`QUOTE.ACME.N {"symbol":"ACME","price":17.5}`}; len(failed) > 0 || !slices.Equal(deliveries, want) {
		t.Errorf("delivered %q, want %q", deliveries, want)
	}
}

func TestTheClientUnderstandsTheRecordedRefusal(t *testing.T) {
	_, err := Dial(t.Context(), playDaemon(t, recorded(t, "refused").Frames), Options{Service: "rendezvous", Network: "127.0.0.1", Silence: patience})
	if !errors.Is(err, refusedService) {
		t.Errorf("got %v", err)
	}
}

func TestTheStandInAnswersTheRecordedClient(t *testing.T) {
	// The stand-in sends no INFO advisories, and nobody answers the request.
	for name, script := range map[string][]recording{"session": recorded(t, "session").Frames[:15], "refused": recorded(t, "refused").Frames} {
		socket := must.Get(net.Dial("tcp", startStandIn(t, StandInOptions{}).Addr()))
		defer socket.Close()
		for i, frame := range script {
			want := frame.bytes()
			if frame.From == "client" {
				must.Get(socket.Write(want))
			} else if !bytes.Contains(want, []byte("LISTEN.")) {
				got := make([]byte, len(want))
				must.Get(io.ReadFull(socket, got))
				// The string after gob differs for every connection.
				if want, _, _ = bytes.Cut(want, []byte("gob")); !bytes.HasPrefix(got, want) {
					t.Fatalf("%s: frame %d is %x, want %x", name, i, got, want)
				}
			}
		}
	}
}
