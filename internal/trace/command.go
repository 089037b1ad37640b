package trace

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/lbd/lbd/internal/admin"
)

// Command is one run of `lbd trace`.
type Command struct {
	Service string
	Client  admin.ClientFilter
	// File is where to write pcapng, and "-" stands for Out. If it is empty, Out gets text.
	File     string
	Out, Err io.Writer
}

// writer writes packets in one format.
type writer interface {
	// write leaves nothing buffered, so that the output is whole however the command ends.
	write([]admin.Packet) error
	finish(missed uint64) error
}

// Run traces until ctx ends, and then says how many packets it traced and missed.
func (c Command) Run(ctx context.Context, client *admin.Client) (err error) {
	var (
		file   *os.File
		out    writer
		traced uint64
	)
	defer func() {
		if file != nil {
			err = cmp.Or(err, file.Close())
		}
	}()
	request := admin.TraceRequest{Service: c.Service, Client: c.Client, Frames: c.File != ""}
	end, err := client.Trace(ctx, request, func(packets []admin.Packet) (err error) {
		if out == nil { // The file is opened only now, so that a refused trace does not empty it.
			if out, file, err = c.open(); err != nil {
				return err
			}
			fmt.Fprintln(c.Err, "Tracing; press Ctrl-C to stop.")
		}
		traced += uint64(len(packets))
		return out.write(packets)
	})
	if err != nil {
		return err
	}
	fmt.Fprintf(c.Err, "Packets: %d traced, %d missed.\n", traced, end.Missed)
	if end.Error != "" {
		err = errors.New("the trace has ended: " + end.Error)
	}
	return cmp.Or(out.finish(end.Missed), err)
}

// open returns the writer for the output, and the file that it has opened, if any.
func (c Command) open() (writer, *os.File, error) {
	switch c.File {
	case "":
		return textWriter{bufio.NewWriter(c.Out)}, nil, nil
	case "-":
		return newPcapWriter(bufio.NewWriter(c.Out)), nil, nil
	}
	// Packets may hold secrets, so only the file's owner may read it.
	file, err := os.OpenFile(c.File, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return nil, nil, fmt.Errorf("--write: %w", err)
	}
	if info, err := file.Stat(); err == nil && info.Mode().IsRegular() {
		_ = file.Chmod(0o600) // The file may have existed. This fails on a file system without modes, and for another user's file.
	}
	return newPcapWriter(bufio.NewWriter(file)), file, nil
}
