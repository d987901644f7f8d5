package transform_test

import (
	"github.com/jobrun/jobrun/components/transform"
	"github.com/jobrun/jobrun/executor/jobfile"
)

// The package itself may not import the executor.
var _ jobfile.Filterer = (*transform.Filter)(nil)
