package lex

import (
	"slices"

	"github.com/jobrun/jobrun/schema"
)

// A short text is moved as one fixed block, which is faster than a call to
// copy. What follows overwrites the surplus.
const shortText = 16

// Literal is text that is written for every row.
type Literal struct {
	head [shortText]byte
	text string
}

// NewLiteral returns a literal.
func NewLiteral(text string) Literal {
	l := Literal{text: text}
	copy(l.head[:], text)
	return l
}

// Append appends the text.
func (l *Literal) Append(dst []byte) []byte {
	if n := len(dst); len(l.text) <= shortText && cap(dst)-n >= shortText {
		*(*[shortText]byte)(dst[n : n+shortText]) = l.head
		return dst[:n+len(l.text)]
	}
	return append(dst, l.text...)
}

// AppendShort appends a row of texts, quickly if it is short.
func AppendShort(dst []byte, texts *schema.Texts, row int) []byte {
	start := texts.Offsets[row]
	text, size := texts.Data[start:], int(texts.Offsets[row+1]-start)
	if n := len(dst); size <= shortText && len(text) >= shortText && cap(dst)-n >= shortText {
		*(*[shortText]byte)(dst[n : n+shortText]) = [shortText]byte(text)
		return dst[:n+size]
	}
	return append(dst, text[:size]...)
}

// Reserve makes room for the remaining rows once a few have shown their size, from start on.
func Reserve(dst []byte, start, row, rows int) []byte {
	const sample, firstRow = 16, 256
	switch row {
	case 0:
		return slices.Grow(dst, firstRow)
	case sample:
		return slices.Grow(dst, min((len(dst)-start)*(rows-row)/(sample-2), 4<<20))
	}
	return dst
}
