//go:build linux

package tests

import (
	"fmt"
	"strings"
)

// The sources on S3 and SFTP are named after the kind of their server, to which their jobs also write.
const (
	farEnds    = `type: file_input, connection: far, path: "@/in/SIDE/*.jsonl", settle: 0s, move_to: "@/done/SIDE"`
	farWatches = farEnds + ", watch: true, poll: 20ms"
)

func (r *rig) feedFar(side string, rows []string) {
	r.far.put(fmt.Sprintf("in/%s/%08d.jsonl", side, r.fed), strings.Join(rows, "\n"))
}

func (r *rig) farIsRead() bool { return len(r.far.names("in")) == 0 }

// useFileServer adds the connection and an output for each branch to a job that needs them.
func (r *rig) useFileServer(job string) string {
	kind, _, _ := strings.Cut(r.source.name, "_")
	if fileServers[kind] == nil {
		return job
	}
	r.far = fileServers[kind](r.t)
	r.proxies = append(r.proxies, r.far.proxy)
	job = strings.Replace(job, "components:\n", fmt.Sprintf("  far: {%s, response_timeout: %s}\ncomponents:\n", r.far.connection, responseTimeout), 1)
	for _, branch := range r.branches {
		job += fmt.Sprintf(`  %s_far: {type: file_output, from: %[1]s, connection: far, path: "@/out/%[1]s/{{part}}.jsonl", roll: 20KB}`+"\n", branch.name)
	}
	return strings.ReplaceAll(job, `"@/`, `"`+r.far.root+"/")
}

// readFileServer adds what the job has left there. An unfinished upload shows as a row of its own.
func (r *rig) readFileServer(all map[string][]string) {
	for _, branch := range r.branches {
		rows := strings.Fields(r.far.rows("out/" + branch.name))
		for _, name := range r.far.names("out/" + branch.name) {
			if !strings.HasPrefix(name, "out/"+branch.name+"/2") {
				rows = append(rows, name)
			}
		}
		all[branch.name+" files on the server"] = rows
	}
	all["files left on the server"] = append(r.far.names("in"), "no others")
}
