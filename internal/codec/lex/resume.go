package lex

import "io"

// Resumable reports whether a new reader of what starts with Pending would cut the same chunks.
// That holds when the next read fills a buffer of the usual size.
func (r *Reader) Resumable() bool {
	return !r.Ended && len(r.Pending) < BlockSize && cap(r.Pending) == len(buffer{})
}

// Resume drops Pending, and goes on with other text that starts on the given line.
func (r *Reader) Resume(source io.Reader, line int64) {
	release(r.Pending)
	*r = *NewReader(source)
	r.Line = line
}
