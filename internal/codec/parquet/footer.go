package parquet

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/thrift/lib/go/thrift"
)

var errEncrypted = errors.New("the file is encrypted, which is not supported; decrypt it first")

// readFooter reads the file's metadata, and corrects what the library would refuse and other readers accept.
func readFooter(r io.ReaderAt, size int64) (*metadata.FileMetaData, error) {
	data, err := footerBytes(r, size)
	if err != nil {
		return nil, err
	}
	hideUnknownTypes(data)
	footer, err := metadata.NewFileMetaData(data, nil)
	if err != nil {
		return nil, fmt.Errorf("%s (its footer: %s)", notParquet, err.Error())
	}
	if footer.IsSetEncryptionAlgorithm() {
		return nil, errEncrypted
	}
	footer.SetSourceFileSize(size)
	var rows int64
	for _, group := range footer.RowGroups {
		rows += group.NumRows
		if group.NumRows < 0 || rows < 0 {
			return nil, fmt.Errorf("%s (its footer has a negative row count)", notParquet)
		}
	}
	// Early versions of parquet-rs left the total at zero.
	if footer.NumRows != 0 && footer.NumRows != rows {
		return nil, fmt.Errorf("%s (its footer's row counts do not add up)", notParquet)
	}
	footer.NumRows = rows
	return footer, nil
}

func footerBytes(r io.ReaderAt, size int64) ([]byte, error) {
	var tail [8]byte // the footer's length and the magic
	end := size - int64(len(tail))
	if end <= 0 {
		return nil, fmt.Errorf("%s (it has only %d bytes)", notParquet, size)
	}
	if _, err := io.ReadFull(io.NewSectionReader(r, end, size), tail[:]); err != nil {
		return nil, err
	}
	length := int64(binary.LittleEndian.Uint32(tail[:]))
	switch {
	case string(tail[4:]) == "PARE":
		return nil, errEncrypted
	case string(tail[4:]) != magic || length > end:
		return nil, fmt.Errorf("%s (it does not end with a footer)", notParquet)
	}
	data := make([]byte, length)
	_, err := io.ReadFull(io.NewSectionReader(r, end-length, length), data)
	return data, err
}

// hideUnknownTypes makes the library pass over logical types that are newer than it, as the format asks of a reader.
// Such a column is then read as it is stored. The numbers are those of the format's parquet.thrift.
// It returns the start of the footer, up to the end of the schema.
func hideUnknownTypes(footer []byte) (start []byte) {
	const schemaField, logicalTypeField, reservedType, lastKnownType = 2, 10, 9, 18
	ctx, rest := context.Background(), bytes.NewBuffer(footer)
	protocol := newProtocol(rest)
	inElement := func(id int16, kind thrift.TType) error {
		if id != logicalTypeField || kind != thrift.STRUCT {
			return protocol.Skip(ctx, kind)
		}
		header := &footer[len(footer)-rest.Len()-1]
		return readStruct(protocol, func(id int16, kind thrift.TType) error {
			if id > lastKnownType || id == reservedType {
				*header |= 0xf0 // the step from the last field's id, which now leads to one that has no meaning
			}
			return protocol.Skip(ctx, kind)
		})
	}
	// This ends with the schema. A fault is left to the library to report.
	_ = readStruct(protocol, func(id int16, kind thrift.TType) error {
		if id != schemaField || kind != thrift.LIST {
			return protocol.Skip(ctx, kind)
		}
		_, elements, err := protocol.ReadListBegin(ctx)
		for ; elements > 0 && err == nil; elements-- {
			err = readStruct(protocol, inElement)
		}
		if err == nil {
			start = footer[:len(footer)-rest.Len()]
		}
		return io.EOF
	})
	return start
}
