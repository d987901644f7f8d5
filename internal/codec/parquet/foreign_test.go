package parquet_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"slices"
	"strings"
	"testing"

	library "github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/arrow-go/v18/parquet/compress"
	"github.com/apache/arrow-go/v18/parquet/file"
	"github.com/apache/arrow-go/v18/parquet/metadata"
	pqschema "github.com/apache/arrow-go/v18/parquet/schema"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
	"github.com/jobrun/jobrun/schema"
)

// oneColumn has the library write a file with one leaf.
func oneColumn[T any](t *testing.T, column pqschema.Node, values []T, def, rep []int16,
	options ...library.WriterProperty) []byte {
	t.Helper()
	root := must.Get(pqschema.NewGroupNode("row", library.Repetitions.Required, pqschema.FieldList{column}, -1))
	var data bytes.Buffer
	w := file.NewParquetWriter(&data, root, file.WithWriterProps(library.NewWriterProperties(options...)))
	group := must.Get(w.AppendRowGroupChecked())
	must.Get(must.Get(group.NextColumn()).(interface {
		WriteBatch([]T, []int16, []int16) (int64, error)
	}).WriteBatch(values, def, rep))
	must.Succeed(t, errors.Join(group.Close(), w.Close()))
	return data.Bytes()
}

func leaf(logical pqschema.LogicalType, physical library.Type, length int) pqschema.Node {
	return must.Get(pqschema.NewPrimitiveNodeLogical("v", library.Repetitions.Optional, logical, physical, length, -1))
}

// withFooter returns the file with its footer changed.
func withFooter(data []byte, change func(footer []byte) []byte) []byte {
	end := len(data) - 8
	start := end - int(binary.LittleEndian.Uint32(data[end:]))
	footer := change(slices.Clone(data[start:end]))
	return slices.Concat(data[:start], footer, binary.LittleEndian.AppendUint32(nil, uint32(len(footer))), data[end+4:])
}

// otherEncoder writes pages as another program does.
type otherEncoder struct {
	compress.Codec
	encode func(content []byte) []byte
}

func (c otherEncoder) Encode(_, src []byte) []byte             { return c.encode(src) }
func (c otherEncoder) EncodeLevel(_, src []byte, _ int) []byte { return c.encode(src) }

// compressedBy writes a column of longs whose pages are marked with a compression and made by encode.
func compressedBy(t *testing.T, compression compress.Compression, encode func([]byte) []byte, values []int64,
	def []int16) []byte {
	own := must.Get(compress.GetCodec(compression))
	compress.RegisterCodec(compression, otherEncoder{own, encode})
	defer compress.RegisterCodec(compression, own)
	return oneColumn(t, leaf(pqschema.NoLogicalType{}, library.Types.Int64, -1), values, def, nil,
		library.WithCompression(compression), library.WithDataPageVersion(library.DataPageV2), library.WithDictionaryDefault(false))
}

func TestAPageOfNullsMayStoreNoValues(t *testing.T) {
	codecs := compress.Codecs
	for _, compression := range []compress.Compression{codecs.Snappy, codecs.Gzip, codecs.Brotli, codecs.Zstd, codecs.Lz4Raw,
		codecs.Lz4} {
		data := compressedBy(t, compression, func([]byte) []byte { return nil }, nil, []int16{0, 0})
		rt.Equal(t, must.Get(read(data, codec.Target{})), []string{`{"v":null}`, `{"v":null}`})
	}
}

func TestTheOldLZ4IsReadInEachOfItsFramings(t *testing.T) {
	raw := must.Get(compress.GetCodec(compress.Codecs.Lz4Raw))
	bare := func(content []byte) []byte {
		return raw.Encode(make([]byte, raw.CompressBound(int64(len(content)))), content)
	}
	size := func(data []byte) []byte { return binary.BigEndian.AppendUint32(nil, uint32(len(data))) }
	block := func(content []byte) []byte { return append(size(bare(content)), bare(content)...) }
	for _, encode := range []func([]byte) []byte{
		bare,
		func(c []byte) []byte { return slices.Concat(size(c[:8]), block(c[:8]), size(c[8:]), block(c[8:])) },
		func(c []byte) []byte { return slices.Concat(size(c), block(c[:8]), block(c[8:])) },
	} {
		data := compressedBy(t, compress.Codecs.Lz4, encode, []int64{7, -7}, []int16{1, 0, 1})
		rt.Equal(t, must.Get(read(data, codec.Target{})), []string{`{"v":7}`, `{"v":null}`, `{"v":-7}`})
	}
}

func TestAnUnknownLogicalTypeIsReadAsItIsStored(t *testing.T) {
	data := oneColumn(t, leaf(pqschema.UUIDLogicalType{}, library.Types.FixedLenByteArray, 16),
		[]library.FixedLenByteArray{[]byte("sixteen letters.")}, []int16{1}, nil)
	data = withFooter(data, func(footer []byte) []byte {
		const uuid, type1000 = "\x01v\x6c\xec", "\x01v\x6c\x0c\xd0\x0f" // the name, the field logicalType, and its member
		return bytes.Replace(footer, []byte(uuid), []byte(type1000), 1)
	})
	rt.Equal(t, must.Get(read(data, codec.Target{})), []string{`{"v":"c2l4dGVlbiBsZXR0ZXJzLg=="}`})
}

func TestTheFootersTotalOfRowsMayBeZeroButNotWrong(t *testing.T) {
	data := oneColumn(t, pqschema.NewInt32Node("v", library.Repetitions.Repeated, -1), []int32{1, 2}, []int16{1, 1, 0},
		[]int16{0, 1, 0})
	withTotal := func(rows int64) ([]string, error) {
		return read(withFooter(data, func(footer []byte) []byte {
			meta := must.Get(metadata.NewFileMetaData(footer, nil))
			meta.NumRows = rows
			return must.Get(meta.Serialize(t.Context()))
		}), codec.Target{})
	}
	rt.Equal(t, must.Get(withTotal(0)), []string{`{"v":[1,2]}`, `{"v":[]}`})
	if _, err := withTotal(3); err == nil || !strings.Contains(err.Error(), "do not add up") {
		t.Errorf("a wrong total gave %v", err)
	}
}

func TestAMapWithoutValuesIsAListOfItsKeys(t *testing.T) {
	entries := must.Get(pqschema.NewGroupNode("key_value", library.Repetitions.Repeated,
		pqschema.FieldList{pqschema.NewInt32Node("key", library.Repetitions.Required, -1)}, -1))
	set := must.Get(pqschema.NewGroupNodeLogical("v", library.Repetitions.Required, pqschema.FieldList{entries},
		pqschema.MapLogicalType{}, -1))
	data := oneColumn(t, set, []int32{4, 5}, []int16{1, 1}, []int16{0, 1})
	rt.Equal(t, must.Get(read(data, codec.Target{})), []string{`{"v":[4,5]}`})
}

func TestTheSmallestHalfFloatsKeepTheirValue(t *testing.T) {
	data := oneColumn(t, leaf(pqschema.Float16LogicalType{}, library.Types.FixedLenByteArray, 2),
		[]library.FixedLenByteArray{{0x00, 0x02}, {0x00, 0xbe}, {0x00, 0xfc}}, []int16{1, 1, 1}, nil)
	rt.Equal(t, must.Get(read(data, codec.Target{Schema: rt.Schema(t, "v: double")})),
		[]string{`{"v":0.000030517578125}`, `{"v":-1.5}`, `{"v":"-Infinity"}`})
}

func TestInt96KeepsItsNanosecondsWhereTheyAreDeclared(t *testing.T) {
	times := make([]library.Int96, 2)
	for i, day := range []uint32{2_440_587, 5_373_484} {
		binary.LittleEndian.PutUint64(times[i][:], 1)
		binary.LittleEndian.PutUint32(times[i][8:], day)
	}
	data := oneColumn(t, leaf(pqschema.NoLogicalType{}, library.Types.Int96, -1), times, []int16{1, 0, 1}, nil)
	rt.Equal(t, must.Get(read(data, codec.Target{Schema: rt.Schema(t, "v: timestamp(9)")})), []string{
		`{"v":"1969-12-31T00:00:00.000000001Z"}`, `{"v":null}`,
		`row 3: column "v": "9999-12-31T00:00:00.000000001Z" ` + schema.ErrNanoRange.Error(),
	})
	if _, err := read(data, codec.Target{}); !errors.Is(err, schema.ErrNanoseconds) {
		t.Errorf("as a timestamp it gave %v", err)
	}
}

func TestAnEncryptedFileIsNotCalledDamaged(t *testing.T) {
	for _, options := range [][]library.EncryptOption{nil, {library.WithPlaintextFooter()}} {
		data := oneColumn(t, leaf(pqschema.NoLogicalType{}, library.Types.Int64, -1), []int64{1}, []int16{1}, nil,
			library.WithEncryptionProperties(library.NewFileEncryptionProperties("a key for a test", options...)))
		if _, err := read(data, codec.Target{}); err == nil || !strings.HasPrefix(err.Error(), "the file is encrypted") {
			t.Errorf("got %v", err)
		}
	}
}
