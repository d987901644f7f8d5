// Package http reads from HTTP APIs page by page, and sends rows to them.
package http

import (
	"github.com/jobrun/jobrun/components"
	"github.com/jobrun/jobrun/components/dryrun"
	"github.com/jobrun/jobrun/components/internal/request"
)

// Types returns the connection, the input and the output.
func Types() []components.Type {
	return []components.Type{
		{Name: "http", Doc: "An HTTP server. Its url is the base of every path.", New: func() components.Component { return new(Connection) }},
		{Name: "http_input", Doc: "Reads a file or the pages of an API.", New: func() components.Component { return new(Input) }},
		{Name: "http_output", Doc: "Sends a row, or several, in each request.", New: func() components.Component { return new(Output) }},
	}
}

var (
	_ components.Connection = (*Connection)(nil)
	_ components.Source     = (*Input)(nil)
	_ components.Saver      = (*Input)(nil)
	_ components.Sink       = (*Output)(nil)
	_ components.Tuner      = (*Output)(nil)
	_ request.Requester     = (*Connection)(nil)
	_ dryrun.Sink           = (*Output)(nil)
)
