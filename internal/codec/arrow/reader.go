// Package arrow reads and writes Arrow IPC messages, streams and files, and
// converts records that other programs made to a job's column types.
//
// The library trusts what it reads: it allocates whatever a length claims, checks
// no offset, and takes a cut stream for a whole one. So this package does the
// framing, and checks each message before the library sees it and each array after.
package arrow

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/ipc"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/jobrun/jobrun/schema"
)

// maxFileBatch bounds one batch of a file, once decompressed.
const maxFileBatch = 1 << 30

const (
	fileMagic    = "ARROW1"
	continuation = "\xff\xff\xff\xff"
	endMarker    = continuation + "\x00\x00\x00\x00"
)

// allocator is a variable so that tests can count what is not released.
var allocator memory.Allocator = memory.NewGoAllocator()

var (
	errCut      = errors.New("the Arrow data is cut short: its end marker is missing")
	errFeather1 = errors.New("the data is in Feather version 1, which is not Arrow's IPC format; write it as version 2")
	errNotArrow = errors.New("the data is not in Arrow's IPC format")
)

func damaged(cause any) error { return fmt.Errorf("the Arrow data is damaged: %v", cause) }

// Reader reads an IPC stream or file. It reads nothing past the end marker of a stream.
type Reader struct {
	frames  *frames
	records *ipc.Reader
	columns *arrow.Schema
}

// NewReader reads the schema.
func NewReader(r io.Reader) (*Reader, error) { return newReader(r, maxFileBatch) }

func newReader(r io.Reader, limit int64) (*Reader, error) {
	source := &frames{r: r, limit: limit}
	records, err := ipc.NewReaderFromMessageReader(source, ipc.WithAllocator(bounded{allocator, limit}))
	if err != nil {
		return nil, source.explain(err)
	}
	return &Reader{source, records, schema.Of(meanings(records.Schema().Fields(), source.disguises)...)}, nil
}

// bounded stops the library where it takes a length from beyond a message's list of buffers, which no check of that list sees.
type bounded struct {
	memory.Allocator
	limit int64
}

func (b bounded) Allocate(size int) []byte {
	if int64(size) > b.limit {
		panic(tooLarge(b.limit)) // which Read recovers from, as it cannot from running out of memory
	}
	return b.Allocator.Allocate(size)
}

// Schema returns the columns as the data means them, which a Converter needs to read the records.
func (r *Reader) Schema() *arrow.Schema { return r.columns }

// Read returns the next record, or io.EOF after the end marker. The record is
// in ordinary Go memory, and is valid until the next call unless it is retained.
func (r *Reader) Read() (_ arrow.Record, err error) {
	defer func() {
		if cause := recover(); cause != nil { // the library builds a dictionary only when validate asks for it
			err = damaged(cause)
		}
	}()
	record, err := r.records.Read()
	if err != nil {
		return nil, r.frames.explain(err)
	}
	for i, column := range record.Columns() {
		if err := validate(column, int(record.NumRows())); err != nil {
			return nil, damaged(fmt.Errorf("column %q: %w", record.ColumnName(i), err))
		}
	}
	return record, nil
}

// Release frees the last record and the dictionaries.
func (r *Reader) Release() { r.records.Release() }

// readOnly is Read for input that holds one stream and nothing after it.
func (r *Reader) readOnly() (arrow.Record, error) {
	record, err := r.Read()
	if errors.Is(err, io.EOF) {
		if n, err := io.ReadFull(r.frames.r, make([]byte, 1)); n > 0 {
			return nil, damaged("more follows its end marker")
		} else if !errors.Is(err, io.EOF) {
			return nil, err
		}
	}
	return record, err
}

// ReadSchema returns the columns of an IPC stream or file, in a job's types.
func ReadSchema(r io.Reader) (*arrow.Schema, error) {
	reader, err := NewReader(r)
	if err != nil {
		return nil, err
	}
	defer reader.Release()
	return Columns(reader.Schema())
}

// frames is an ipc.MessageReader that hands out only messages whose lengths are true.
type frames struct {
	r     io.Reader
	limit int64

	isFile bool
	// unmarked says that messages start with their length alone, as they did before Arrow 0.15.
	unmarked   bool
	disguises  []disguise
	messages   int
	batches    int
	meta, body bytes.Buffer // used again, since the library copies what it keeps
	err        error        // io.EOF only after the end marker
}

func (*frames) Retain()  {}
func (*frames) Release() {}

// explain replaces an error of the library with its cause.
func (f *frames) explain(err error) error {
	if f.err != nil && errors.Is(err, f.err) {
		return f.err
	}
	return damaged(err.Error())
}

func (f *frames) Message() (message *ipc.Message, err error) {
	if f.err != nil {
		return nil, f.err
	}
	defer func() {
		if recover() != nil { // flatbuffers panics on an offset that is out of range
			err = damaged("a message's header points outside itself")
		}
		if err != nil && f.unmarked && f.messages == 0 { // any four bytes read as a length
			err = errNotArrow
		}
		f.err = err
	}()
	size, err := f.readPrefix()
	if err != nil {
		return nil, err
	}
	meta, err := f.take(&f.meta, size, schema.MaxRecordBytes)
	if err != nil {
		return nil, err
	}
	header := rootTable(meta)
	body, err := f.take(&f.body, header.GetInt64Slot(slot(messageBodyLength), 0), f.limit)
	if err != nil {
		return nil, err
	}
	if err := checkMessage(header, body, f.limit); err != nil {
		return nil, err
	}
	if f.messages == 0 && ipc.MessageType(header.GetByteSlot(slot(messageType), 0)) == ipc.MessageSchema {
		header = rootTable(bytes.Clone(meta)) // which may be a message's own bytes
		f.disguises = disguiseDecimals(header.child(messageHeader), schemaFields)
	}
	message = ipc.NewMessage(memory.NewBufferBytes(header.Bytes), memory.NewBufferBytes(body))
	f.messages++
	if message.Type() == ipc.MessageRecordBatch {
		f.batches++
	}
	return message, nil
}

// readPrefix returns the length of the next message's header, or io.EOF at a true end.
func (f *frames) readPrefix() (int64, error) {
	word, err := f.readWord()
	if f.messages == 0 && err == nil {
		word, err = f.readStart(word)
	}
	switch {
	case err != nil || f.unmarked:
	case string(word[:]) == continuation:
		word, err = f.readWord()
	case f.isFile: // some writers put no end marker before the footer
		return 0, f.readFooter(word[:])
	default:
		return 0, damaged("a message does not start with its marker")
	}
	switch size := binary.LittleEndian.Uint32(word[:]); {
	case err != nil || size != 0:
		return int64(size), err
	case f.messages == 0:
		return 0, damaged("it has no schema")
	case f.isFile:
		return 0, f.readFooter(nil)
	}
	return 0, io.EOF
}

// readStart passes over a file's magic, and returns the first word of the first message.
func (f *frames) readStart(word [4]byte) (_ [4]byte, err error) {
	switch string(word[:]) {
	case "FEA1":
		return word, errFeather1
	case fileMagic[:4]:
		word, err = f.readWord()
		if err == nil && string(word[:]) != fileMagic[4:]+"\x00\x00" {
			return word, errNotArrow
		}
		f.isFile, word = true, [4]byte{}
		for err == nil && word == [4]byte{} { // zeros pad the magic
			word, err = f.readWord()
		}
	}
	f.unmarked = err == nil && string(word[:]) != continuation
	return word, err
}

func (f *frames) readWord() (word [4]byte, err error) {
	_, err = io.ReadFull(f.r, word[:])
	return word, cutIfEnded(err)
}

// readFooter returns io.EOF if the rest of a file is a footer that lists the batches read.
func (f *frames) readFooter(start []byte) error {
	rest, err := io.ReadAll(io.MultiReader(bytes.NewReader(start), io.LimitReader(f.r, schema.MaxRecordBytes)))
	if err != nil {
		return cutIfEnded(err)
	}
	rest, whole := bytes.CutSuffix(rest, []byte(fileMagic))
	if !whole {
		return errCut
	}
	end := len(rest) - 4
	footer := rootTable(rest[end-int(binary.LittleEndian.Uint32(rest[end:])) : end])
	if _, listed := footer.vector(footerBatches, 24); listed != f.batches {
		return damaged(fmt.Sprintf("its footer lists %d batches, but it holds %d", listed, f.batches))
	}
	return io.EOF
}

// take returns the next bytes. It grows the buffer only as they arrive, so a false length allocates nothing.
func (f *frames) take(buffer *bytes.Buffer, size, limit int64) ([]byte, error) {
	if size < 0 || size > limit {
		return nil, tooLarge(limit)
	}
	if inMemory, ok := f.r.(*bytes.Buffer); ok && int64(inMemory.Len()) >= size {
		return inMemory.Next(int(size)), nil
	}
	buffer.Reset()
	_, err := io.CopyN(buffer, f.r, size)
	return buffer.Bytes(), cutIfEnded(err)
}

func tooLarge(limit int64) error {
	return fmt.Errorf("an Arrow batch is damaged, or over the limit of %d MiB; write smaller batches", limit>>20)
}

func cutIfEnded(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errCut
	}
	return err
}
