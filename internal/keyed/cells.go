package keyed

import "encoding/binary"

// cell holds up to 15 bytes, padded with zeros and followed by their number. For more, its
// last byte is longCell, and it starts with a chunk, an offset and a length of 32 bits each.
type cell [16]byte

const (
	shortLen = 15
	longCell = 0xff

	chunkBytes = 64 << 10
)

func (c *cell) words() (low, high uint64) {
	return binary.LittleEndian.Uint64(c[:]), binary.LittleEndian.Uint64(c[8:])
}

func (c *cell) setWords(low, high uint64) {
	binary.LittleEndian.PutUint64(c[:], low)
	binary.LittleEndian.PutUint64(c[8:], high)
}

// shortWords returns the words of the cell that holds a short value.
func shortWords(value []byte) (low, high uint64) {
	var c cell
	if cap(value) >= len(c) {
		low, high = (*cell)(value[:len(c)]).words()
	} else {
		copy(c[:], value)
		low, high = c.words()
	}
	return cutWords(low, high, uint(len(value)))
}

// cutWords makes a cell's words of those that start with a value of the given size.
func cutWords(low, high uint64, size uint) (uint64, uint64) {
	return low & (1<<(8*size) - 1), high&(1<<(8*(max(size, 8)-8)&63)-1) | uint64(size)<<56
}

// cells holds a byte string for each index.
type cells struct {
	cells  paged[cell]
	chunks [][]byte
	// allocated counts the bytes of the chunks, and live those that a cell points to.
	allocated, live int64
}

// get returns a value, which stays valid until its own index is set.
func (c *cells) get(i int32) []byte { return c.cells.at(i).read(c.chunks) }

func (c *cell) read(chunks [][]byte) []byte {
	if c[shortLen] != longCell {
		return c[:c[shortLen]]
	}
	low, high := c.words()
	return chunks[uint32(low)][low>>32:][:uint32(high)]
}

func (c *cells) set(i int32, value []byte) {
	c.cells.grow(i + 1)
	to := c.cells.at(i)
	if to[shortLen] == longCell {
		c.live -= int64(len(c.get(i)))
	}
	if len(value) <= shortLen {
		to.setWords(shortWords(value))
		return
	}
	c.store(to, value)
	// Compacting reads every cell, so it waits until the garbage pays for that.
	if garbage := c.allocated - c.live; garbage > c.live+c.cells.size()+4*chunkBytes {
		c.compact()
	}
}

func (c *cells) store(to *cell, value []byte) {
	last := len(c.chunks) - 1
	if last < 0 || cap(c.chunks[last])-len(c.chunks[last]) < len(value) {
		// A whole number of such values fits, so that large ones waste no room.
		size := max(1, chunkBytes/len(value)) * len(value)
		c.chunks = append(c.chunks, make([]byte, 0, size))
		c.allocated += int64(size)
		last++
	}
	to.setWords(uint64(last)|uint64(len(c.chunks[last]))<<32, uint64(len(value))|longCell<<56)
	c.chunks[last] = append(c.chunks[last], value...)
	c.live += int64(len(value))
}

func (c *cells) compact() {
	old := c.chunks
	c.chunks, c.allocated, c.live = nil, 0, 0
	for _, page := range c.cells.pages {
		for i := range page {
			if page[i][shortLen] == longCell {
				c.store(&page[i], page[i].read(old))
			}
		}
	}
}

func (c *cells) size() int64 { return c.cells.size() + c.allocated }
