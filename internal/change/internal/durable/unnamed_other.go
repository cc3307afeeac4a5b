//go:build !linux

package durable

import (
	"errors"
	"os"
)

// CreateUnnamed makes an unnamed file on the file system of a folder. Only Linux can.
func CreateUnnamed(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func link(*os.File, string) error { return errors.ErrUnsupported }
