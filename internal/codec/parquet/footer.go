package parquet

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow-go/v18/parquet/metadata"
	"github.com/apache/thrift/lib/go/thrift"
)

var errEncrypted = errors.New("the file is encrypted, which is not supported; decrypt it first")

// In memory the description of a column chunk takes ten times its size in the footer, and a wide file has very many.
// So readers and writers keep row groups encoded, and have the library handle one at a time. The numbers are those of
// FileMetaData and RowGroup in the format's parquet.thrift.
const rowGroupsField, groupRowsField = 4, 3

// footer is a file's metadata, in which a row group is nil unless it is loaded.
type footer struct {
	*metadata.FileMetaData
	groups [][]byte
}

// readFooter reads the file's metadata, and corrects what the library would refuse and other readers accept.
func readFooter(r io.ReaderAt, size int64) (*footer, error) {
	data, err := footerBytes(r, size)
	if err != nil {
		return nil, err
	}
	hideUnknownTypes(data)
	list, err := findRowGroups(data)
	f := &footer{groups: list.groups}
	if err == nil {
		f.FileMetaData, err = metadata.NewFileMetaData(slices.Concat(list.before, listHeader(0), list.after), nil)
	}
	if err != nil {
		return nil, fmt.Errorf("%s (its footer: %s)", notParquet, err.Error())
	}
	if f.IsSetEncryptionAlgorithm() {
		return nil, errEncrypted
	}
	f.SetSourceFileSize(size)
	// Early versions of parquet-rs left the total at zero.
	if f.NumRows != 0 && f.NumRows != list.rows {
		return nil, fmt.Errorf("%s (its footer's row counts do not add up)", notParquet)
	}
	f.NumRows, f.RowGroups = list.rows, slices.Grow(f.RowGroups, len(f.groups))[:len(f.groups)]
	return f, nil
}

func (f *footer) load(group int) error {
	return renew(&f.RowGroups[group]).Read(context.Background(), newProtocol(bytes.NewBuffer(f.groups[group])))
}

// renew makes a value of a type that the library does not export.
func renew[T any](pointer **T) *T {
	*pointer = new(T)
	return *pointer
}

// rowGroupList is an encoded footer, cut around its row groups.
type rowGroupList struct {
	before, after []byte
	groups        [][]byte
	rows          int64
}

func findRowGroups(data []byte) (list rowGroupList, err error) {
	ctx, rest := context.Background(), bytes.NewBuffer(data)
	protocol := newProtocol(rest)
	inGroup := func(id int16, kind thrift.TType) error {
		if id != groupRowsField || kind != thrift.I64 {
			return protocol.Skip(ctx, kind)
		}
		rows, err := protocol.ReadI64(ctx)
		list.rows += rows
		if rows < 0 || list.rows < 0 {
			return errors.New("it has a negative row count")
		}
		return err
	}
	err = readStruct(protocol, func(id int16, kind thrift.TType) error {
		if id != rowGroupsField || kind != thrift.LIST {
			return protocol.Skip(ctx, kind)
		}
		list.before = data[:len(data)-rest.Len()]
		_, count, err := protocol.ReadListBegin(ctx)
		for ; count > 0 && err == nil; count-- {
			group := rest.Bytes()
			err = readStruct(protocol, inGroup)
			list.groups = append(list.groups, group[:len(group)-rest.Len()])
		}
		list.after = rest.Bytes()
		return err
	})
	return list, err
}

// listHeader starts a list of structs in the compact protocol.
func listHeader(count int) []byte {
	const structure, long = 12, 15
	if count < long {
		return []byte{byte(count)<<4 | structure}
	}
	return binary.AppendUvarint([]byte{long<<4 | structure}, uint64(count))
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
