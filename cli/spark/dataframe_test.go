package spark

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	ipc "github.com/jobrun/jobrun/internal/codec/arrow"
	"github.com/jobrun/jobrun/schema"
)

const servedJob = `components:
  in: {type: file_input, path: sample.csv, schema: {id: int}}
  names: {type: file_input, path: names.csv, schema: {id: int, name: string}}
  checked: {type: validate, from: in, rules: {negative: id >= 0}}
  named: {type: lookup, from: checked, with: names, keys: [id]}
  count: {type: aggregate, from: named, columns: {n: count(*)}}
  timed: {type: map, from: named, add: {times: array(timestamp_nanos(id))}}
  unused: {type: discard, from: timed}
  out: {type: file_output, from: named, path: out/rows.csv}
  total: {type: discard, from: count}`

// converse describes and serves a job, and returns its answers to some batches as text.
func converse(b *bed, request map[string]any, batches ...[]int64) (string, error) {
	request["job"] = b.path("job.yaml")
	asked, err := json.Marshal(request)
	b.must(err)
	var answer, in, out bytes.Buffer
	if err := Describe(executor.Options{Types: types}, bytes.NewReader(asked), &answer); err != nil {
		return "", err
	}
	var described struct{ Service []byte }
	b.must(json.Unmarshal(answer.Bytes(), &described))
	requests, toJob, err := os.Pipe() // it has a buffer, since a job may fail before it reads a batch
	b.must(err)
	defer requests.Close()
	fromJob, answers := io.Pipe()
	ended := make(chan error)
	go func() { ended <- Serve(b.t.Context(), executor.Options{Types: types}, requests, answers) }()
	b.must(writeFrame(toJob, tagRows, described.Service))
	for _, ids := range batches {
		columns := schema.Of(schema.Column("ID", schema.Long))
		built := schema.NewRecordBuilder(columns, 0)
		built.Columns[0].Int64s = ids
		in.Reset()
		stream := ipc.NewWriter(&in, columns)
		b.must(errors.Join(stream.Write(built.Finish()), stream.Close(), writeFrame(toJob, tagRows, in.Bytes())))
		for tag := uint32(tagRows); tag == tagRows; {
			var content []byte
			tag, content, err = readFrame(fromJob, nil)
			b.must(err)
			if tag != tagRows {
				fmt.Fprintf(&out, "<%d%s>", tag, content)
				continue
			}
			reader, err := ipc.NewReader(bytes.NewReader(content))
			b.must(err)
			record, err := reader.Read()
			b.must(err)
			for row := range int(record.NumRows()) {
				out.Write(append(schema.AppendText(nil, record.Column(1), row), ' '))
			}
		}
	}
	toJob.Close()
	<-ended // a failure was in the answers
	return out.String(), nil
}

func TestAServedJobAnswersEachBatch(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": servedJob, "names.csv": "id,name\n1,one\n2,two\n"})
	for _, c := range []struct {
		request map[string]any
		want    string
	}{
		{map[string]any{"output": "out", "skip_rejects": true}, "two one <1><1>one <1>"},
		{map[string]any{"output": "checked.reject"}, "<1><1>negative <1>"},
		{map[string]any{"output": "checked", "skip_rejects": false}, "<2a reject of checked: negative"},
		{map[string]any{"output": "count"}, "count cannot work on a DataFrame: each worker would see only some"},
		{map[string]any{"output": "timed"}, `column "times" holds a timestamp(9)`},
		{map[string]any{"output": "nmaed"}, `"named"`},
		{map[string]any{}, "out cannot work on a DataFrame: the workers would all write the same files"},
	} {
		batches := [][]int64{{2, 1}, {}, {-1, 1}}
		if c.request["output"] == "checked" {
			batches = [][]int64{{-1}}
		}
		got, err := converse(b, c.request, batches...)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v: got %q, want %q", c.request, got, c.want)
		}
	}
}

func TestADataFrameWithoutAColumnIsRefused(t *testing.T) {
	b := newBed(t, map[string]string{"job.yaml": `components:
  in: {type: file_input, path: sample.csv, schema: {id: long, qty: int}}
  out: {type: discard, from: in}`})
	if got, err := converse(b, map[string]any{}, []int64{1}); err != nil || !strings.Contains(got, `lacks a column of the schema: unknown column "qty"; choose from ID`) {
		t.Errorf("got %q, %v", got, err)
	}
}
