package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

const oursOnSpark = "spark with jobrun"

// sparkPython returns the Python that has pyspark, which pip and conda put beside spark-submit.
func (r *rig) sparkPython() string {
	submit, err := exec.LookPath("spark-submit")
	r.must(err)
	if python, err := exec.LookPath(filepath.Join(filepath.Dir(submit), "python3")); err == nil {
		return python
	}
	return "python3"
}

// jobrunOnSpark runs the job under `jobrun spark`. What Spark takes until its first task begins does not count.
func (f fileTask) jobrunOnSpark() contender {
	return f.contender(oursOnSpark, "spark-submit", f.out, func(dir string) sample {
		command := []string{
			f.program("./cmd/jobrun"), "spark", f.workloadFile(f.name + ".yaml"), "--state", f.TempDir(), "--staging", dir,
			"--set", "in=" + f.in, "--set", "out=" + f.out,
			"--", "--master", "local[*]", "--conf", "spark.driver.host=127.0.0.1", "--conf", "spark.ui.enabled=false",
		}
		ended, watched := make(chan struct{}), make(chan sample, 1)
		go func() { watched <- watchSpark(ended) }()
		func() {
			defer close(ended)
			f.time(dir, []string{"SPARK_LOCAL_IP=127.0.0.1", "PYSPARK_PYTHON=" + f.sparkPython()}, command...)
		}()
		s := <-watched
		if s.Seconds == 0 {
			f.Skipf("no task was seen; this needs Linux, and more rows than Spark does in an instant")
		}
		return s
	})
}

// watchSpark adds up the CPU time of all processes below this one, which no exit status has: PySpark does not
// wait for its workers. From the first task on all count, and before it only the command.
func watchSpark(ended <-chan struct{}) (s sample) {
	const ticksPerSecond = 100
	ticks, startUp := map[string]int{}, map[string]int{}
	var firstTask time.Time
	for {
		commands := childrenOf(strconv.Itoa(os.Getpid()))
		for queue := slices.Clone(commands); len(queue) > 0; queue = append(queue[1:], childrenOf(queue[0])...) {
			pid := queue[0]
			stat, _ := os.ReadFile("/proc/" + pid + "/stat") // it may have ended
			var user, system int
			if fields := strings.Fields(string(stat[bytes.LastIndexByte(stat, ')')+1:])); len(fields) > 12 {
				_, _ = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
				ticks[pid] = user + system
			}
			if line, _ := os.ReadFile("/proc/" + pid + "/cmdline"); firstTask.IsZero() && bytes.Contains(line, []byte("spark-worker")) {
				firstTask = time.Now()
			} else if firstTask.IsZero() && !slices.Contains(commands, pid) {
				startUp[pid] = ticks[pid]
			}
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-ended:
			if firstTask.IsZero() {
				return s
			}
			for pid, used := range ticks {
				s.CPUSeconds += float64(used-startUp[pid]) / ticksPerSecond
			}
			s.Seconds = time.Since(firstTask).Seconds()
			return s
		}
	}
}

func childrenOf(pid string) (children []string) {
	lists, _ := filepath.Glob("/proc/" + pid + "/task/*/children")
	for _, list := range lists {
		text, _ := os.ReadFile(list) // the thread may have ended
		children = append(children, strings.Fields(string(text))...)
	}
	return children
}
