package tests

import (
	"crypto/rand"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/jobrun/jobrun/components/componenttest"
	"github.com/jobrun/jobrun/components/file"
	"github.com/jobrun/jobrun/components/s3"
	"github.com/jobrun/jobrun/components/sftp"
)

func TestFilesOnServersKeepTheContract(t *testing.T) {
	t.Parallel()
	types := slices.Concat(file.Types(), s3.Types(), sftp.Types())
	exempt := map[componenttest.Question]string{
		componenttest.Purged:          "a folder keeps no trace of a file that came and went while no job ran",
		componenttest.PasswordRotated: "these servers have fixed keys; TestSFTPPasswords rotates one",
	}
	exemptOutput := maps.Clone(exempt)
	exemptOutput[componenttest.StateLost] = "the rows of a file that has not rolled yet are kept in the state folder"
	for kind, start := range fileServers {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			s := start(t)
			empty := func(_ *testing.T, component map[string]any) {
				folder, _, _ := strings.Cut(strings.TrimPrefix(component["path"].(string), s.root+"/"), "/")
				s.remove(folder)
			}
			for name, settings := range map[string]string{"move_to": `move_to: "@/done/FOLDER"`, "watch": "watch: true, poll: 20ms"} {
				t.Run(name, func(t *testing.T) {
					componenttest.TestSource(t, componenttest.Source{
						Types: types, Server: s.address, Ends: name != "watch", Incremental: true, Recreate: empty, Exempt: exempt,
						Setup: func(t *testing.T, addr string) (string, func([]int64)) {
							folder, files := rand.Text(), 0
							input := fmt.Sprintf(`{type: file_input, connection: {%s}, path: "@/FOLDER/*.jsonl", settle: 0s, allow_empty: true, %s}`,
								s.connectionAt(t, addr), settings)
							return strings.NewReplacer("@", s.root, "FOLDER", folder).Replace(input), func(rows []int64) {
								files++
								s.put(fmt.Sprintf("%s/%03d.jsonl", folder, files), strings.Join(componenttest.Bodies(rows), "\n"))
							}
						},
					})
				})
			}
			t.Run("output", func(t *testing.T) {
				componenttest.TestSink(t, componenttest.Sink{
					Types: types, Server: s.address, RetriesItself: true, Remove: empty, Exempt: exemptOutput,
					Setup: func(t *testing.T, addr string) (string, func() []int64) {
						folder := rand.Text()
						output := fmt.Sprintf(`{type: file_output, connection: {%s, response_timeout: 2s}, path: "%s/%s/{{part}}.jsonl", roll: 20ms}`,
							s.connectionAt(t, addr), s.root, folder)
						return output, func() (rows []int64) {
							files := s.files(folder)
							for _, name := range slices.Sorted(maps.Keys(files)) {
								if !strings.Contains(name, "/.") {
									rows = append(rows, componenttest.Numbers(t, strings.Fields(files[name]))...)
								}
							}
							return rows
						}
					},
				})
			})
		})
	}
}
