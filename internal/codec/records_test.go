package codec_test

import (
	"strings"
	"testing"

	"github.com/jobrun/jobrun/internal/codec"
	"github.com/jobrun/jobrun/internal/must"
)

func TestASmallFileHoldsLittleMemory(t *testing.T) {
	splitter := &codec.RecordSplitter{Reader: strings.NewReader("one\n"), Cut: codec.CutLines(1), FillBlocks: true}
	if record := must.Get(splitter.Next()).Text(0); string(record) != "one" || cap(record) > 32<<10 {
		t.Errorf("%q holds %d bytes", record, cap(record))
	}
}
