// Package file reads and writes files, standard input and standard output.
//
// An input lists its files (glob.go), waits for them to settle (settle.go), cuts each
// into blocks (reading.go) unless it changes meanwhile (steady.go), hands those over as
// chunks (bundle.go) and keeps track of the files it has finished (progress.go). A watch
// first sees whether it can read the whole file (screen.go).
//
// An output encodes batches on the executors (stage.go) and writes them in order
// (writer.go). Unless it appends behind a stream (inplace.go), it writes to a hidden staging
// folder, from which finished files are renamed (publish.go) or appended (append.go). Jobs
// take turns at a file (lock.go). What a crash leaves behind is listed in a journal
// (journal.go), and put right by the next run (recover.go).
package file

import "github.com/jobrun/jobrun/components"

// standard is the path of standard input or output.
const standard = "-"

// Types returns file_input and file_output.
func Types() []components.Type {
	return []components.Type{
		{
			Name: "file_input",
			Doc:  "Reads files or standard input. Its metadata items are file (the path), file_name and line.",
			New:  func() components.Component { return new(Input) },
		},
		{
			Name: "file_output",
			Doc:  "Writes files or standard output. A run over files or tables publishes all its files or none.",
			New:  func() components.Component { return new(Output) },
		},
	}
}
