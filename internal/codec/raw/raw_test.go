package raw

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
)

func TestBytesPassUnchanged(t *testing.T) {
	columns := rt.Schema(t, "payload: bytes not null")
	rt.Messages(t, must.Get(NewEncoder(columns)), must.Get(NewDecoder(codec.Target{Schema: columns})), rt.Random(columns, 50, 1))
}

func TestAFileHasARowOnEachLine(t *testing.T) {
	columns := rt.Schema(t, "line: string")
	rows, rejects, err := rt.ReadFile(NewSplitter(strings.NewReader("a\r\n\n\xff\nb"), codec.Target{Schema: columns}))
	rt.Equal(t, []string{fmt.Sprint(rows, rejects, err)}, []string{`[{"line":"a"} {"line":""} {"line":"b"}] [3: column "line": "\xff" is not valid UTF-8] <nil>`})

	record := must.Get(NewDecoder(codec.Target{Schema: columns, SetNull: true})).Decode([][]byte{[]byte("a\nb"), []byte("c"), []byte("\xff")}).Record
	file, failed := must.Get(NewFileEncoder(columns)).AppendRows(nil, record)
	if string(file) != "c\n" || len(failed) != 2 || failed[0].Row != 0 || failed[1].Row != 2 {
		t.Errorf("wrote %q and refused %v", file, failed)
	}
}

type endless struct{}

func (endless) Read(p []byte) (int, error) { return len(p), nil }

func TestALineOverTheLimitIsRefused(t *testing.T) {
	_, _, err := rt.ReadFile(NewSplitter(io.MultiReader(strings.NewReader("a\n"), endless{}), codec.Target{Schema: Schema()}))
	rt.Equal(t, []string{fmt.Sprint(err)}, []string{"line 2: the record is larger than the limit of 64 MiB"})
}

func TestALineFromAPipeDoesNotWaitForMore(t *testing.T) {
	pipe := io.MultiReader(strings.NewReader("a\nb"), iotest.ErrReader(errors.New("a second read would wait")))
	block := must.Get(must.Get(NewSplitter(pipe, codec.Target{Schema: rt.Schema(t, "line: string")})).Next())
	rt.Equal(t, rt.Rows(must.Get(block.Decode()).Record), []string{`{"line":"a"}`})
}
