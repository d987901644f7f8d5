package json_test

import (
	"github.com/jobrun/jobrun/internal/codec/json"
	"github.com/jobrun/jobrun/internal/wire/eftl"
)

func init() { json.EFTL = eftl.Body }
