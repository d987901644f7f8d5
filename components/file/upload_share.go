package file

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
)

// uploadShare makes an output one of many copies whose files another process publishes.
type uploadShare struct {
	runID  string
	number int
	begun  func(note []byte) error
}

// SharesUploads implements [distribute.Uploader]. Rows that no later run would read again
// are left out, since nothing could bring back an upload that the server has cleared away.
func (o *Output) SharesUploads() bool {
	return o.Connection != nil && schemeOf(o.Path.Text) == "s3" && o.Path.Has("part") && !o.consumes
}

// UploadShare implements [distribute.Uploader].
func (o *Output) UploadShare(runID string, number int, begun func(note []byte) error) func() []byte {
	o.share = &uploadShare{runID, number, begun}
	return func() []byte {
		uploads := []loggedUpload{}
		for _, upload := range o.uploader.ready {
			uploads = append(uploads, logged(upload))
		}
		return appendRecords(nil, uploads)
	}
}

// Adopt implements [distribute.Uploader].
func (o *Output) Adopt(notes, outcomes [][]byte) error {
	w := o.destination.(*stagedWriter)
	for _, outcome := range outcomes {
		var uploads []loggedUpload
		if err := json.Unmarshal(outcome, &uploads); err != nil {
			return err
		}
		w.adopted = append(w.adopted, uploads...)
	}
	return o.uploader.log.add(bytes.Join(notes, nil))
}

// partName is the value of {{part}} for a file, which counts them from 1.
func (o *Output) partName(file int64) string {
	part := fmt.Sprintf("%06d", file)
	if o.share != nil {
		part = fmt.Sprintf("%06d-%s", o.share.number, part)
	}
	if o.Path.Has("run_id") {
		return part
	}
	return o.variables["run_id"] + "-" + part
}

// publishAdopted publishes the uploads of other processes. Again says that an earlier run may have done so.
func (u *uploader) publishAdopted(uploads []loggedUpload, again bool) error {
	if u == nil {
		return nil
	}
	return each(uploads, parallelSyncs, func(adopted loggedUpload) error {
		err := u.ask(adopted.upload(), adopted.ID)
		if err == nil || again && errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		return fmt.Errorf("publishing %s: %w", shown(string(adopted.Path)), err)
	})
}
