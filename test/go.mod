module github.com/lbd/lbd/test

go 1.26.0

require github.com/lbd/lbd v0.0.0

replace github.com/lbd/lbd => ../
