package codec

import "io"

// Mark is a place between two blocks, with all that a splitter has learnt from the text before it.
type Mark struct {
	// Ahead is how many bytes past the place the splitter has read.
	Ahead int
	Line  int64
	State []int
}

// Resumer is a [Splitter] that can go on where another one of the same file has left a mark.
type Resumer interface {
	// Mark returns the place of the next block, if reading can start there.
	Mark() (mark Mark, ok bool)
	// Resume is called before Next. Rest gives the file from the mark on, and the same blocks follow.
	Resume(mark Mark, rest io.Reader) error
}
