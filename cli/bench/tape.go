package bench

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/components"
)

// tape is a file of encoded messages, each after its length. On disk they do not count
// towards the job's memory, and reading them back costs about what reading a socket does.
type tape struct {
	path     string
	messages int64
}

const (
	lengthBytes = 4
	// longestTape ends a tape of large rows early.
	longestTape = 1 << 30
	// recordRows and messageBytes bound a message of a format that holds many rows.
	recordRows, messageBytes = 4096, 1 << 20
)

func recordTape(ctx context.Context, path string, encoder components.Encoder, next func(rows int) arrow.Record, rows int64) (_ *tape, err error) {
	file, err := os.Create(path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	t := &tape{path: path}
	var encoded components.Messages
	var block []byte
	for size := 0; rows > 0 && size < longestTape; size += len(block) {
		if ctx.Err() != nil {
			return nil, ErrInterrupted
		}
		record := next(int(min(rows, recordRows)))
		rows -= record.NumRows()
		encoded = components.Messages{Data: encoded.Data[:0], Limit: messageBytes}
		if failed := encoder.Encode(record, &encoded); len(encoded.Ends) == 0 && len(failed) > 0 {
			return nil, failed[0].Err
		}
		block = block[:0]
		for i := range encoded.Ends {
			block = append(binary.LittleEndian.AppendUint32(block, uint32(len(encoded.At(i)))), encoded.At(i)...)
		}
		if _, err := file.Write(block); err != nil {
			return nil, err
		}
		t.messages += int64(len(encoded.Ends))
	}
	return t, file.Sync() // or the system would write it out during a run
}

// player reads a tape once.
type player struct {
	file *os.File
	// unread is the end of a block. Blocks are never used twice, so messages need no copying.
	unread       []byte
	played, left int64
}

func (t *tape) play() (*player, error) {
	file, err := os.Open(t.path)
	if err != nil {
		return nil, err
	}
	return &player{file: file, left: t.messages}, nil
}

// next returns as many messages as the limit allows, and their size.
func (p *player) next(limit components.Limit) (bodies [][]byte, size int64, err error) {
	bodies = make([][]byte, 0, min(int64(limit.Rows), p.left))
	for len(bodies) < cap(bodies) {
		if err := p.fill(lengthBytes); err != nil {
			return nil, 0, err
		}
		length := int(binary.LittleEndian.Uint32(p.unread))
		if len(bodies) > 0 && size+int64(length) > int64(limit.Bytes) {
			break
		}
		end := lengthBytes + length
		if err := p.fill(end); err != nil {
			return nil, 0, err
		}
		bodies, p.unread, size = append(bodies, p.unread[lengthBytes:end:end]), p.unread[end:], size+int64(length)
	}
	p.played, p.left = p.played+int64(len(bodies)), p.left-int64(len(bodies))
	return bodies, size, nil
}

func (p *player) fill(size int) error {
	const blockBytes = 256 << 10
	if len(p.unread) >= size {
		return nil
	}
	block := make([]byte, max(size, blockBytes))
	held := copy(block, p.unread)
	read, err := io.ReadAtLeast(p.file, block[held:], size-held)
	p.unread = block[:held+read]
	return err
}
