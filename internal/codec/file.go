package codec

import (
	"errors"
	"io"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/schema"
)

// Splitter cuts one file into blocks. It does only the work that must be serial.
type Splitter interface {
	// Next returns the next block, or io.EOF. The same file always gives the same blocks.
	Next() (Block, error)
}

// Block is a run of whole records that any executor can decode.
type Block interface {
	// Decode fails only if the file is damaged, not for a bad record.
	Decode() (Decoded, error)
	// Line returns the line on which a unit starts, from 1; in a binary file, its row number.
	Line(unit int) int64
	// Text returns a unit as the file has it, or nil if the format is binary.
	Text(unit int) []byte
	// Release lets the block's buffer be used again.
	Release()
}

// EachBlock decodes the blocks of a file in turn, until they end or visit fails.
func EachBlock(splitter Splitter, visit func(Block, Decoded) error) error {
	for {
		block, err := splitter.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		decoded, err := block.Decode()
		if err == nil {
			err = visit(block, decoded)
		}
		block.Release()
		if err != nil {
			return err
		}
	}
}

// Sheet is a [Block] of a spreadsheet, whose lines are its rows.
type Sheet interface {
	// Sheet returns the sheet's name.
	Sheet() string
	// Cell returns the cell for which a unit was rejected, as in Sales!C7, or else its row, as in Sales!7.
	Cell(unit int) string
}

// Joiner is a [Block] that can be decoded together with those of other files, which spares small ones a batch each.
type Joiner interface {
	Joins(other Block) bool
	// DecodeJoined decodes blocks that it joins. Their units count on from one to the next, and firsts says where each begins.
	DecodeJoined(blocks []Block) (decoded Decoded, firsts []int)
}

// TextEncoder writes a file as a header, the rows with a separator between batches, and a footer.
type TextEncoder interface {
	// AppendRows adds the rows to dst, except those that the format cannot hold.
	AppendRows(dst []byte, record arrow.Record) ([]byte, []schema.RowError)
	// Frame returns the text around the rows. A file without a footer can be appended to.
	Frame() (header, separator, footer []byte)
}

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
