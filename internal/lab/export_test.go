package lab

var AttachIngress = attachIngress
