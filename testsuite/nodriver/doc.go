// Package nodriver tests a program that was built where no driver can be opened. Run it with CGO_ENABLED=0.
package nodriver
