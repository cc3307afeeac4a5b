// Command manpage prints etcdmend's manual page.
package main

import (
	"log"
	"os"

	"github.com/etcdmend/etcdmend/internal/cli"
)

func main() {
	if err := cli.WriteManPage(os.Stdout); err != nil {
		log.Fatal(err)
	}
}
