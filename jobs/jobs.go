// Package jobs holds the example jobs, and builds the quick start into the command.
package jobs

import "embed"

// Quickstart has the job that `jobrun init` writes out, with its data and its test.
//
//go:embed quickstart.yaml quickstart.test.yaml data/orders.jsonl
var Quickstart embed.FS
