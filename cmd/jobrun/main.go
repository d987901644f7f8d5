// Command jobrun runs batch and streaming jobs that are written as YAML.
package main

import (
	"os"

	"github.com/jobrun/jobrun/cli"
	"github.com/jobrun/jobrun/components/all"
)

func main() { os.Exit(cli.Main(all.Types())) }
