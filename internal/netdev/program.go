package netdev

import "github.com/cilium/ebpf"

// The names of lbd's programs in the kernel.
const (
	XDPProgram = "lbd_xdp"
	TCProgram  = "lbd_tc"
)

// ProgramName returns the name of a loaded program. It needs CAP_SYS_ADMIN.
func ProgramName(id ebpf.ProgramID) (string, error) {
	program, err := ebpf.NewProgramFromID(id)
	if err != nil {
		return "", err
	}
	defer program.Close()
	info, err := program.Info()
	if err != nil {
		return "", err
	}
	return info.Name, nil
}
