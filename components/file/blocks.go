package file

import (
	"errors"
	"io"
	"slices"
	"sync"

	"github.com/jobrun/jobrun/internal/store"
)

// blockReader fetches a file on a server in blocks, and keeps the latest. A Parquet reader asks for each page
// and each header by itself, and would otherwise wait for thousands of requests.
type blockReader struct {
	file            io.ReaderAt
	size, blockSize int64

	mu sync.Mutex
	// recent has the block that was used last at its end.
	recent []cachedBlock
}

type cachedBlock struct {
	start   int64
	content func() ([]byte, error)
}

const (
	smallestBlock, largestBlock = 64 << 10, 1 << 20
	blockCacheBytes             = 32 << 20
)

// newBlockReader gives a small file small blocks, so that few bytes of the columns that are not needed come along.
func newBlockReader(file io.ReaderAt, size int64) *blockReader {
	const leastBlocks = 64
	return &blockReader{file: file, size: size, blockSize: min(max(size/leastBlocks, smallestBlock), largestBlock)}
}

func (b *blockReader) ReadAt(p []byte, offset int64) (n int, err error) {
	if int64(len(p)) > 2*b.blockSize {
		return b.file.ReadAt(p, offset)
	}
	for n < len(p) && offset < b.size {
		block := b.blockAt(offset - offset%b.blockSize)
		content, err := block.content()
		if err != nil {
			return n, err
		}
		copied := copy(p[n:], content[offset-block.start:])
		n, offset = n+copied, offset+int64(copied)
	}
	if n < len(p) {
		return n, io.EOF
	}
	return n, nil
}

func (b *blockReader) blockAt(start int64) cachedBlock {
	b.mu.Lock()
	defer b.mu.Unlock()
	var block cachedBlock
	if i := slices.IndexFunc(b.recent, func(known cachedBlock) bool { return known.start == start }); i >= 0 {
		block = b.recent[i]
		b.recent = slices.Delete(b.recent, i, i+1)
	} else {
		block = cachedBlock{start, sync.OnceValues(func() ([]byte, error) { return b.fetch(start) })}
	}
	if int64(len(b.recent))*b.blockSize >= blockCacheBytes {
		b.recent = slices.Delete(b.recent, 0, 1)
	}
	b.recent = append(b.recent, block)
	return block
}

func (b *blockReader) fetch(start int64) ([]byte, error) {
	content := make([]byte, min(b.blockSize, b.size-start))
	n, err := b.file.ReadAt(content, start)
	switch {
	case n == len(content):
		return content, nil
	case errors.Is(err, io.EOF):
		return nil, store.ErrChanged
	}
	return nil, err
}
