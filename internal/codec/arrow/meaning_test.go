package arrow

import (
	"bytes"
	"os"
	"testing"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

func TestTypesNewerThanTheLibraryAreRead(t *testing.T) {
	data := must.Get(os.ReadFile("testdata/newer.arrows"))
	columns := must.Get(ReadSchema(bytes.NewReader(data)))
	rt.Equal(t, []string{schema.Describe(columns.Fields())},
		[]string{"{small: decimal(5,2), wide: decimal(18,3), coded: decimal(5,2), " +
			"prices: list<{key: string, value: decimal(5,2)}>, views: list<long>, large: list<string>, " +
			"half: float, id: string, ids: list<string>}"})
	const id = `"00010203-0405-0607-0809-0a0b0c0d0e0f"`
	message := bytes.Clone(data)
	rt.Equal(t, rt.Rows(must.Get(NewDecoder(codec.Target{Schema: columns})).Decode([][]byte{message}).Record), []string{
		`{"small":-1.25,"wide":-123456789012345.678,"coded":2.00,"prices":[{"key":"a","value":0.50}],"views":[2,3],"large":["x"],` +
			`"half":0.000030517578,"id":` + id + `,"ids":[` + id + `,null]}`,
		`{"small":null,"wide":null,"coded":1.00,"prices":null,"views":[1,2],"large":null,"half":null,"id":null,"ids":[]}`,
	})
	if !bytes.Equal(message, data) {
		t.Error("reading changed the message")
	}
	rt.Equal(t, rt.Outcome(must.Get(NewDecoder(codec.Target{Schema: rt.Schema(t, "id: bytes, small: double")})), string(data)),
		[]string{`{"id":"AAECAwQFBgcICQoLDA0ODw==","small":-1.25}`, `{"id":null,"small":null}`})
	for i := range data {
		changed := bytes.Clone(data)
		changed[i] ^= 0x41
		readAnything(changed) // which must not panic
	}
}

func TestTheFramingOfOldVersionsIsRead(t *testing.T) {
	target := codec.Target{Schema: rt.Schema(t, "id: long")}
	for _, name := range []string{"unmarked.arrows", "unmarked.arrow"} {
		data := must.Get(os.ReadFile("testdata/" + name))
		rows, _, err := rt.ReadFile(NewSplitter(bytes.NewReader(data), target))
		must.Succeed(t, err)
		rt.Equal(t, rows, []string{`{"id":1}`, `{"id":2}`})
		for length := range data {
			if _, _, err := rt.ReadFile(NewSplitter(bytes.NewReader(data[:length]), target)); err == nil {
				t.Errorf("%s was read when cut to %d bytes", name, length)
			}
		}
	}
}
