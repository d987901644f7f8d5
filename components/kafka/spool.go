package kafka

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/jobrun/jobrun/internal/store"
)

// spool holds frames at positions that count bytes, and that only grow from one run to the next.
type spool interface {
	io.ReaderAt
	// append adds a frame at the end, which is at the given position.
	append(at int64, frame []byte) error
	// keep makes the frames last, and returns those from a position on if they must go into the checkpoint for that.
	keep(from int64) ([]byte, error)
	// trim may drop what lies before a position, and clear drops all.
	trim(before int64) error
	clear() error
	close()
}

// A frame is the length and the checksum of the records that follow.
const frameHeader = 8

var errDamaged = errors.New("its checksum is wrong")

func appendFrame(frame []byte, records []kgo.Record) []byte {
	frame = append(frame, make([]byte, frameHeader)...)
	for i := range records {
		r := &records[i]
		millis := int64(-1)
		if !r.Timestamp.IsZero() {
			millis = r.Timestamp.UnixMilli()
		}
		frame = kbin.AppendVarlong(kbin.AppendVarintString(frame, r.Topic), millis)
		frame = kbin.AppendVarintBytes(kbin.AppendVarintBytes(frame, r.Key), r.Value)
		frame = kbin.AppendVarint(frame, int32(len(r.Headers)))
		for _, header := range r.Headers {
			frame = kbin.AppendVarintBytes(kbin.AppendVarintString(frame, header.Key), header.Value)
		}
	}
	binary.BigEndian.PutUint32(frame, uint32(len(frame)-frameHeader))
	binary.BigEndian.PutUint32(frame[4:], crc32.ChecksumIEEE(frame[frameHeader:]))
	return frame
}

// readFrame returns the records of the frame at a position, and the position after it, which must not pass end.
func readFrame(from io.ReaderAt, at, end int64) (records []kgo.Record, next int64, err error) {
	var header [frameHeader]byte
	if _, err := from.ReadAt(header[:], at); err != nil {
		return nil, at, err
	}
	next = at + frameHeader + int64(binary.BigEndian.Uint32(header[:]))
	if next > end {
		return nil, at, errDamaged
	}
	data := make([]byte, next-at-frameHeader)
	if _, err := from.ReadAt(data, at+frameHeader); err != nil {
		return nil, at, err
	}
	if len(data) == 0 || crc32.ChecksumIEEE(data) != binary.BigEndian.Uint32(header[4:]) {
		return nil, at, errDamaged
	}
	reader := kbin.Reader{Src: data}
	var headers []kgo.RecordHeader
	for len(reader.Src) > 0 {
		r := kgo.Record{Topic: reader.UnsafeVarintString()}
		if millis := reader.Varlong(); millis >= 0 {
			r.Timestamp = time.UnixMilli(millis)
		}
		r.Key, r.Value = reader.VarintBytes(), reader.VarintBytes()
		first := len(headers)
		for range reader.Varint() {
			headers = append(headers, kgo.RecordHeader{Key: reader.UnsafeVarintString(), Value: reader.VarintBytes()})
		}
		r.Headers = slices.Clip(headers[first:])
		records = append(records, r)
	}
	return records, next, reader.Complete()
}

// memorySpool goes into the checkpoint whole, for a job whose next leader may be on another machine.
type memorySpool struct {
	start int64
	data  []byte
	limit int64
}

func (m *memorySpool) ReadAt(into []byte, at int64) (int, error) {
	if at < m.start || at+int64(len(into)) > m.start+int64(len(m.data)) {
		return 0, io.ErrUnexpectedEOF
	}
	return copy(into, m.data[at-m.start:]), nil
}

func (m *memorySpool) append(at int64, frame []byte) error {
	if len(m.data) == 0 {
		m.start = at
	}
	if int64(len(m.data)) > m.limit {
		return errors.New("the rows that wait for the next checkpoint take more than the job's `memory`; " +
			"raise it, or keep the state in the state folder with `single_copy: true`")
	}
	m.data = append(m.data, frame...)
	return nil
}

func (m *memorySpool) keep(from int64) ([]byte, error) {
	_ = m.trim(from) // it cannot fail
	return m.data, nil
}

func (m *memorySpool) trim(before int64) error {
	gone := min(max(before-m.start, 0), int64(len(m.data)))
	m.start, m.data = m.start+gone, m.data[gone:]
	return nil
}

func (m *memorySpool) clear() error {
	m.data = nil
	return nil
}

func (*memorySpool) close() {}

const (
	segmentPrefix = "spool-"
	segmentBytes  = 32 << 20
)

// fileSpool is a row of files in the output's folder, each named after the position at which it starts.
type fileSpool struct {
	dir    string
	starts []int64
	last   *os.File // nil until something is appended
	dirty  bool
}

func openFileSpool(dir string) (*fileSpool, error) {
	f := &fileSpool{dir: dir}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		number, isSegment := strings.CutPrefix(entry.Name(), segmentPrefix)
		if start, err := strconv.ParseInt(number, 10, 64); isSegment && err == nil {
			f.starts = append(f.starts, start)
		}
	}
	slices.Sort(f.starts)
	return f, err
}

func (f *fileSpool) path(start int64) string {
	return filepath.Join(f.dir, segmentPrefix+strconv.FormatInt(start, 10))
}

func (f *fileSpool) ReadAt(into []byte, at int64) (int, error) {
	after, _ := slices.BinarySearch(f.starts, at+1)
	if after == 0 {
		return 0, fmt.Errorf("a file is missing from %s", f.dir)
	}
	file, err := os.Open(f.path(f.starts[after-1]))
	if err != nil {
		return 0, err
	}
	defer file.Close()
	return file.ReadAt(into, at-f.starts[after-1])
}

func (f *fileSpool) append(at int64, frame []byte) error {
	if f.last == nil || at-f.starts[len(f.starts)-1] >= segmentBytes {
		if _, err := f.keep(0); err != nil {
			return err
		}
		f.close()
		file, err := os.OpenFile(f.path(at), os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
		if err != nil {
			return err
		}
		f.last, f.starts = file, append(f.starts, at)
		if err := store.Sync(f.dir); err != nil {
			return err
		}
	}
	f.dirty = true
	_, err := f.last.Write(frame)
	return err
}

func (f *fileSpool) keep(int64) ([]byte, error) {
	if !f.dirty {
		return nil, nil
	}
	f.dirty = false
	return nil, f.last.Sync()
}

func (f *fileSpool) trim(before int64) error {
	for ; len(f.starts) > 1 && f.starts[1] <= before; f.starts = f.starts[1:] {
		if err := os.Remove(f.path(f.starts[0])); err != nil {
			return err
		}
	}
	return nil
}

func (f *fileSpool) clear() error {
	f.close()
	for ; len(f.starts) > 0; f.starts = f.starts[1:] {
		if err := store.UnlessMissing(os.Remove(f.path(f.starts[0]))); err != nil {
			return err
		}
	}
	return nil
}

func (f *fileSpool) close() {
	if f.last != nil {
		_ = f.last.Close() // what had to last has been synced
	}
	f.last, f.dirty = nil, false
}
