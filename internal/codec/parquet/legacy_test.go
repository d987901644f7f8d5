package parquet_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"testing"
	"time"

	library "github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/file"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
)

// Spark and Hive write INT96 timestamps, and Avro and protobuf converters lists of fewer than three levels.
func TestOlderWritersShapes(t *testing.T) {
	required, optional, repeated := library.Repetitions.Required, library.Repetitions.Optional, library.Repetitions.Repeated
	twoLevels := must.Get(pqschema.NewGroupNodeLogical("two", optional, pqschema.FieldList{pqschema.NewInt32Node("array", repeated, -1)}, pqschema.NewListLogicalType(), -1))
	root := must.Get(pqschema.NewGroupNode("row", required, pqschema.FieldList{
		pqschema.NewInt96Node("at", required, -1), pqschema.NewInt32Node("bare", repeated, -1), twoLevels,
	}, -1))
	times := make([]library.Int96, 2)
	for i, day := range []uint32{2_440_587, 5_373_484} {
		binary.LittleEndian.PutUint64(times[i][:], 1000)
		binary.LittleEndian.PutUint32(times[i][8:], day)
	}
	var data bytes.Buffer
	w := file.NewParquetWriter(&data, root, file.WithWriterProps(library.NewWriterProperties(library.WithDataPageVersion(library.DataPageV2))))
	group := must.Get(w.AppendRowGroupChecked())
	must.Get(must.Get(group.NextColumn()).(*file.Int96ColumnChunkWriter).WriteBatch(times, nil, nil))
	must.Get(must.Get(group.NextColumn()).(*file.Int32ColumnChunkWriter).WriteBatch([]int32{1, 2}, []int16{1, 1, 0}, []int16{0, 1, 0}))
	must.Get(must.Get(group.NextColumn()).(*file.Int32ColumnChunkWriter).WriteBatch([]int32{3}, []int16{0, 2}, []int16{0, 0}))
	if err := errors.Join(group.Close(), w.Close()); err != nil {
		t.Fatal(err)
	}
	rt.Equal(t, must.Get(read(data.Bytes(), codec.Target{})), []string{
		`{"at":"1969-12-31T00:00:00.000001Z","bare":[1,2],"two":null}`,
		`{"at":"9999-12-31T00:00:00.000001Z","bare":[],"two":[3]}`,
	})
	rt.Equal(t, must.Get(read(data.Bytes(), codec.Target{Schema: rt.Schema(t, "at: timestamp_ntz"),
		Zone: time.FixedZone("", 3600)})),
		[]string{`{"at":"1969-12-31T00:00:00.000001"}`, `{"at":"9999-12-31T00:00:00.000001"}`})
}
