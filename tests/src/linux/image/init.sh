#!/boot/busybox sh
# The guest's first process. The root is the initramfs itself, so whatever is not mounted from
# the host is scratch. When this script ends the kernel panics, which ends QEMU.
set -e

# Busybox runs its own commands through /proc/self/exe.
/boot/busybox mkdir /proc
/boot/busybox mount -t proc proc /proc
mkdir -p /sys /dev /usr /etc /opt /lib/modules /root /run/lock /tmp /var/tmp /var/log /var/cache /var/lib
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mkdir /dev/shm /dev/pts
mount -t tmpfs tmpfs /dev/shm
mount -t devpts devpts /dev/pts
chmod 1777 /tmp /var/tmp
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr
ln -s /run /run/lock /var
ip link set lo up

for module in /boot/*.ko; do
    insmod "$module"
done
for folder in /usr /etc /lib/modules; do
    mount -t 9p -o ro,cache=loose,msize=512000 "${folder##*/}" "$folder"
done

# /lib is not a link to /usr/lib, as it is on the host, because its modules are the guest's own.
ln -s usr/bin usr/sbin usr/lib64 /
set --
for entry in /usr/lib/*; do
    [ "$entry" = /usr/lib/modules ] || set -- "$@" "$entry"
done
ln -s "$@" /lib

until [ -e /dev/vport?p1 ]; do
    sleep 0.01
done
/boot/agent /dev/vport?p1
poweroff -f
