// Package file reads and writes files, standard input and standard output.
//
// An input lists its files in a store (glob.go), waits for them to settle (settle.go), opens each (content.go), cuts it
// into blocks (reading.go) unless it changes meanwhile (steady.go), hands those over as chunks (bundle.go) and keeps
// track of the files that it has finished (progress.go). A watch first sees whether it can read the whole file (screen.go).
//
// An output encodes batches on the executors (stage.go) and finds the file for each piece (writer.go).
// It has one of four destinations:
//
//   - A run that ends writes to a hidden staging folder, and publishes all its files by a two-phase commit (staged.go).
//   - A stream collects rows in such a folder, and publishes each file when it is full (rolling.go).
//   - A stream without roll appends in place, if the format allows that (inplace.go).
//   - Standard output and pipes get rows as they come (device.go).
//
// An output to a server does all this in its state folder, and uploads each file that it has published there (upload.go).
//
// Publishing renames a file (publish.go) or appends it to another (append.go). What a crash leaves behind
// is listed in a journal (journal.go), and put right by the next run (recover.go, undo.go).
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
