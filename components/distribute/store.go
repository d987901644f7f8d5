package distribute

import "io"

// Stager is a connection on whose server the processes can leave files for each other.
type Stager interface {
	// Bucket takes the address of a folder. It needs no Open.
	Bucket(address string) (Bucket, error)
}

// Bucket is a folder on a server. It is safe for concurrent use.
type Bucket interface {
	io.Closer
	// Upload stores a local file whole or not at all. Its error wraps [fs.ErrExist] if the name is taken.
	Upload(name, local string) error
	// Download's error wraps [fs.ErrNotExist] for a missing file.
	Download(name string, to io.Writer) error
	// Names returns those that match a doublestar pattern.
	Names(pattern string) ([]string, error)
	// Clear removes all files.
	Clear() error
}

// Uploader is a sink whose files can be uploaded by the processes that have the rows, and published together by one.
type Uploader interface {
	// SharesUploads reports whether that can be done with these settings.
	SharesUploads() bool
	// UploadShare is called on another process's copy, before Open. That copy then publishes nothing. It passes a note
	// of each upload to begun before it sends any bytes, and outcome describes the uploads once its run has succeeded.
	UploadShare(runID string, share int, begun func(note []byte) error) (outcome func() []byte)
	// Adopt is called between Open and Prepare. The uploads of the outcomes are published
	// with the run, and all others of which there is a note are discarded.
	Adopt(notes, outcomes [][]byte) error
}
