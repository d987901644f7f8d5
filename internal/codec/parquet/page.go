package parquet

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/apache/arrow-go/v18/parquet"
	"github.com/apache/thrift/lib/go/thrift"
)

// The library neither writes nor verifies the checksums of pages, and does not export their
// headers. This file does both, by PageHeader in the format's parquet.thrift.

const dataPage, dictionaryPage, dataPageV2 = 0, 2, 3

// maxPage bounds what a header can make us allocate.
const maxPage = 256 << 20

// pageHeader has the fields that all kinds of page share.
type pageHeader struct {
	kind, size, storedSize int32
	checksum               uint32
	hasChecksum            bool
	// length is that of the whole header.
	length int
	// values is the number of values, or of a dictionary's entries.
	values   int32
	encoding parquet.Encoding
	// levelEncodings are those of the definition and the repetition levels.
	levelEncodings [2]parquet.Encoding
	extremes       extremes
	// A page of the second version starts with its levels, which are not compressed. Its values need not be either.
	defSize, repSize int32
	uncompressed     bool
}

func newProtocol(data *bytes.Buffer) thrift.TProtocol {
	limits := &thrift.TConfiguration{MaxMessageSize: int32(data.Len())}
	return thrift.NewTCompactProtocolConf(&thrift.TMemoryBuffer{Buffer: data}, limits)
}

func parsePageHeader(data []byte) (h pageHeader, err error) {
	ctx, rest := context.Background(), bytes.NewBuffer(data)
	protocol := newProtocol(rest)
	const statisticsField, isCompressedField, statisticsFieldV2 = 5, 7, 8
	details := [6]int32{-1}
	err = readStruct(protocol, func(id int16, kind thrift.TType) (err error) {
		switch {
		case kind == thrift.I32 && id >= 1 && id <= 3:
			*[]*int32{&h.kind, &h.size, &h.storedSize}[id-1], err = protocol.ReadI32(ctx)
		case kind == thrift.I32 && id == 4:
			var checksum int32
			checksum, err = protocol.ReadI32(ctx)
			h.checksum, h.hasChecksum = uint32(checksum), true
		case kind == thrift.STRUCT:
			err = readStruct(protocol, func(id int16, kind thrift.TType) (err error) {
				if kind == thrift.STRUCT && (id == statisticsField || id == statisticsFieldV2) {
					return h.extremes.read(protocol)
				}
				if id == isCompressedField && kind == thrift.BOOL {
					compressed, err := protocol.ReadBool(ctx)
					h.uncompressed = !compressed
					return err
				}
				if id < 1 || int(id) > len(details) || kind != thrift.I32 {
					return protocol.Skip(ctx, kind)
				}
				details[id-1], err = protocol.ReadI32(ctx)
				return err
			})
		default:
			err = protocol.Skip(ctx, kind)
		}
		return err
	})
	h.length, h.values, h.encoding = len(data)-rest.Len(), details[0], parquet.Encoding(details[1])
	h.levelEncodings = [2]parquet.Encoding{parquet.Encoding(details[2]), parquet.Encoding(details[3])}
	if h.kind == dataPageV2 {
		h.encoding, h.defSize, h.repSize = parquet.Encoding(details[3]), details[4], details[5]
		h.levelEncodings = [2]parquet.Encoding{parquet.Encodings.RLE, parquet.Encodings.RLE}
	}
	return h, err
}

func (e *extremes) read(protocol thrift.TProtocol) error {
	const maxValueField, minValueField = 5, 6
	return readStruct(protocol, func(id int16, kind thrift.TType) (err error) {
		switch {
		case kind == thrift.STRING && id == maxValueField:
			e.most, err = protocol.ReadBinary(context.Background())
		case kind == thrift.STRING && id == minValueField:
			e.least, err = protocol.ReadBinary(context.Background())
		default:
			err = protocol.Skip(context.Background(), kind)
		}
		return err
	})
}

func readStruct(protocol thrift.TProtocol, field func(id int16, kind thrift.TType) error) error {
	ctx := context.Background()
	if _, err := protocol.ReadStructBegin(ctx); err != nil {
		return err
	}
	for {
		_, kind, id, err := protocol.ReadFieldBegin(ctx)
		if err != nil {
			return err
		}
		if kind == thrift.STOP {
			return protocol.ReadStructEnd(ctx)
		}
		if err := field(id, kind); err != nil {
			return err
		}
	}
}

// appendPage adds a page whose content has the given size before compression. The details are
// the leading fields of DataPageHeader or DictionaryPageHeader, which are all 32-bit numbers.
func appendPage(dst []byte, kind int32, size int, stored []byte, details ...int32) []byte {
	// In the compact protocol a field starts with the step from the last id, and its type.
	const nextInt32, structure, stop = 1<<4 | 5, 12, 0
	appendFields := func(fields ...int32) {
		for _, field := range fields {
			dst = binary.AppendVarint(append(dst, nextInt32), int64(field))
		}
	}
	appendFields(kind, int32(size), int32(len(stored)), int32(crc32.ChecksumIEEE(stored)))
	dst = append(dst, byte(kind+1)<<4|structure) // field 5 for a data page, 7 for a dictionary
	appendFields(details...)
	return append(append(dst, stop, stop), stored...)
}

var (
	errPageHeader = errors.New("a page's header is damaged")
	errChecksum   = errors.New("a page does not match its checksum")
	errLargePage  = fmt.Errorf("a page is over the limit of %d MiB; write the file with smaller pages", maxPage>>20)
)

func readPageHeader(chunk *io.SectionReader, at int64) (pageHeader, error) {
	const usual, longest = 256, 16 << 20 // long statistics make a long header
	for size := int64(usual); ; size *= 16 {
		data := make([]byte, min(size, chunk.Size()-at))
		if _, err := chunk.ReadAt(data, at); err != nil {
			return pageHeader{}, err
		}
		h, err := parsePageHeader(data)
		switch {
		case err != nil && size < min(longest, chunk.Size()-at):
		case err != nil, h.size < 0, h.storedSize < 0, h.values < 0,
			h.kind == dictionaryPage && h.values > h.size:
			return h, errPageHeader
		case max(h.size, h.storedSize) > maxPage:
			return h, errLargePage
		default:
			return h, nil
		}
	}
}

// page is a page's header, and where in its column chunk its content starts.
type page struct {
	pageHeader
	start int64
}

func (p page) in(chunk *io.SectionReader) *io.SectionReader {
	return io.NewSectionReader(chunk, p.start, int64(p.storedSize))
}

// isCommon reports whether a page is of a kind that is decoded here, and not by the library.
// parquet-java names another encoding for levels that the column does not have.
func (p page) isCommon(d depth) bool {
	rle := parquet.Encodings.RLE
	hybrid := (d.def == 0 || p.levelEncodings[0] == rle) && (d.rep == 0 || p.levelEncodings[1] == rle)
	switch p.encoding {
	case parquet.Encodings.Plain, parquet.Encodings.PlainDict, parquet.Encodings.RLEDict:
		return p.kind == dictionaryPage || (p.kind == dataPage || p.kind == dataPageV2) && hybrid
	}
	return false
}

// isCoded reports whether a common page has indices into the dictionary.
func (p page) isCoded() bool {
	return p.kind != dictionaryPage && p.encoding != parquet.Encodings.Plain
}

// listPages reads the headers of a column chunk with the given number of values.
func listPages(chunk *io.SectionReader, values int64) (pages []page, err error) {
	for at := int64(0); values > 0; {
		if at >= chunk.Size() {
			return nil, fmt.Errorf("its pages lack %d values", values)
		}
		h, err := readPageHeader(chunk, at)
		if err != nil {
			return nil, err
		}
		pages = append(pages, page{h, at + int64(h.length)})
		at += int64(h.length) + int64(h.storedSize)
		if h.kind != dictionaryPage {
			values -= int64(h.values)
		}
	}
	return pages, nil
}

func verifyChecksums(chunk *io.SectionReader, pages []page) error {
	buffer := getBuffer(64 << 10)
	defer putBuffer(buffer)
	for _, p := range pages {
		if !p.hasChecksum {
			continue
		}
		sum := crc32.NewIEEE()
		if _, err := io.CopyBuffer(sum, p.in(chunk), *buffer); err != nil {
			return err
		}
		if sum.Sum32() != p.checksum {
			return errChecksum
		}
	}
	return nil
}
