//go:build !race

package brpc

func noteSending()  {}
func noteReceived() {}
