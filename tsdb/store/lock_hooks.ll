; The code of lock_hooks.py, which says what it does and fills in each name that follows a dollar sign.
; On Linux and macOS a `struct stat` is under 256 bytes, with the device at its start and the inode at byte 8.

%entry = type { i64, i32, i32, i32 }
@entries = external global %entry
@count = external global i32
@mutex = external global i8
@pattern = private constant [17 x i8] c"/proc/self/fd/%d\00"

declare i32 @system_fcntl(i32, i32, ...)
declare i32 @system_close(i32)
declare i32 @system_open(ptr, i32, i32)
declare i32 @system_stat(ptr, ptr)
declare i32 @system_fstat(i32, ptr)
declare i32 @pthread_mutex_lock(ptr)
declare i32 @pthread_mutex_unlock(ptr)
declare i32 @snprintf(ptr, i64, ptr, ...)

define i32 @hooked_fcntl(i32 %descriptor, i32 %command, $BEFORE_VARIADIC ptr %argument) {
start:
  %status = alloca [32 x i64]
  switch i32 %command, label %plain [
    i32 $F_GETLK, label %get  i32 $F_SETLK, label %set  i32 $F_SETLKW, label %wait]
get:
  br label %locking
set:
  br label %locking
wait:
  br label %locking
locking:
  %ofd_command = phi i32 [$GET_LOCK, %get], [$SET_LOCK, %set], [$SET_LOCK_WAITING, %wait]
  call i32 @system_fstat(i32 %descriptor, ptr %status)
  call i32 @pthread_mutex_lock(ptr @mutex)
  %twin = call i32 @twin_of(i32 %descriptor, ptr %status)
  %has_twin = icmp ne i32 %twin, $NO_TWIN
  br i1 %has_twin, label %through_twin, label %exempt
through_twin:
  %pid = getelementptr i8, ptr %argument, i64 $PID_AT
  store i32 0, ptr %pid
  %outcome = call i32 (i32, i32, ...) @system_fcntl(i32 %twin, i32 %ofd_command, ptr %argument)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret i32 %outcome
exempt:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  br label %plain
plain:
  %result = call i32 (i32, i32, ...) @system_fcntl(i32 %descriptor, i32 %command, ptr %argument)
  ret i32 %result
}

define i32 @hooked_open(ptr %path, i32 %flags, i32 %mode) {
start:
  %status = alloca [32 x i64]
  %failed = call i32 @system_stat(ptr %path, ptr %status)
  %exists = icmp eq i32 %failed, 0
  br i1 %exists, label %look, label %afresh
look:
  %access = and i32 %flags, $O_ACCMODE
  %role = add i32 %access, $PARKED
  call i32 @pthread_mutex_lock(ptr @mutex)
  %entry = call ptr @find(ptr %status, i32 %role)
  %parked = call i32 @take(ptr %entry)
  call i32 @pthread_mutex_unlock(ptr @mutex)
  %found = icmp sge i32 %parked, 0
  br i1 %found, label %again, label %afresh
again:
  ret i32 %parked
afresh:
  %descriptor = call i32 @system_open(ptr %path, i32 %flags, i32 %mode)
  ret i32 %descriptor
}

define i32 @hooked_close(i32 %descriptor) {
start:
  %status = alloca [32 x i64]
  call i32 @system_fstat(i32 %descriptor, ptr %status)
  call i32 @pthread_mutex_lock(ptr @mutex)
  %entry = call ptr @find(ptr %status, i32 $TWIN)
  %twin = call i32 @descriptor_in(ptr %entry)
  %is_standard_stream = icmp ult i32 %descriptor, 3  ; SQLite closes one of those to get another.
  br i1 %is_standard_stream, label %at_once, label %ordinary
ordinary:
  %is_listed = icmp ne ptr %entry, null
  %lacks_twin = icmp eq i32 %twin, $NO_TWIN
  %is_exempt = and i1 %is_listed, %lacks_twin
  br i1 %is_exempt, label %exempt, label %park
exempt:
  call i32 @take(ptr %entry)
  br label %at_once
at_once:
  call i32 @system_close(i32 %descriptor)
  br label %done
park:
  ; SQLite has unlocked a database, but counts on closing to unlock a log's index.
  call i16 @lock(i32 %twin, i32 $SET_LOCK, i16 $F_UNLCK, i64 $DATABASE_LOCKS_FROM)
  %access = call i32 @access_of(i32 %descriptor)
  %role = add i32 %access, $PARKED
  call void @add(ptr %status, i32 %role, i32 %descriptor)
  br label %sweep
sweep:
  %at = phi i32 [0, %park], [%next, %sweep]
  %each = getelementptr %entry, ptr @entries, i32 %at
  call void @close_if_due(ptr %each)
  %next = add i32 %at, 1
  %count = load i32, ptr @count
  %more = icmp slt i32 %next, %count
  br i1 %more, label %sweep, label %done
done:
  call i32 @pthread_mutex_unlock(ptr @mutex)
  ret i32 0
}

; Close a parked descriptor, and its file's twin, unless anybody has a lock on the file.
define private void @close_if_due(ptr %entry) {
start:
  %status = alloca [32 x i64]
  %role_at = getelementptr %entry, ptr %entry, i32 0, i32 2
  %role = load i32, ptr %role_at
  %is_parked = icmp sge i32 %role, $PARKED
  br i1 %is_parked, label %parked, label %done
parked:
  %descriptor = call i32 @descriptor_in(ptr %entry)
  call i32 @system_fstat(i32 %descriptor, ptr %status)
  %twin_entry = call ptr @find(ptr %status, i32 $TWIN)
  %twin = call i32 @descriptor_in(ptr %twin_entry)
  %held = call i16 @lock(i32 %descriptor, i32 $GET_LOCK, i16 $F_WRLCK, i64 0)
  %was_unlocked = icmp eq i16 %held, $F_UNLCK
  br i1 %was_unlocked, label %seize, label %done
seize:
  ; Keep other threads from locking it meanwhile. If that fails, the second look tells whether one has.
  call i16 @lock(i32 %twin, i32 $SET_LOCK, i16 $F_WRLCK, i64 0)
  %rival = call i16 @lock(i32 %twin, i32 $GET_LOCK, i16 $F_WRLCK, i64 0)
  %is_unlocked = icmp eq i16 %rival, $F_UNLCK
  br i1 %is_unlocked, label %close, label %done
close:
  call i32 @take(ptr %entry)
  call i32 @take(ptr %twin_entry)
  call i32 @system_close(i32 %descriptor)
  call i32 @system_close(i32 %twin)
  br label %done
done:
  ret void
}

; Set or get a lock on a file's first `length` bytes, or with 0 on all. Returns its type; F_UNLCK on failure.
define private i16 @lock(i32 %descriptor, i32 %command, i16 %type, i64 %length) {
  %lock = alloca [4 x i64]
  store [4 x i64] zeroinitializer, ptr %lock
  %type_at = getelementptr i8, ptr %lock, i64 $TYPE_AT
  %length_at = getelementptr i8, ptr %lock, i64 $LENGTH_AT
  store i16 %type, ptr %type_at
  store i64 %length, ptr %length_at
  %failed = call i32 (i32, i32, ...) @system_fcntl(i32 %descriptor, i32 %command, ptr %lock)
  %worked = icmp eq i32 %failed, 0
  %answer = load i16, ptr %type_at
  %result = select i1 %worked, i16 %answer, i16 $F_UNLCK
  ret i16 %result
}

; It is opened with the file's first lock. If that fails it is -1, which is NO_TWIN.
define private i32 @twin_of(i32 %descriptor, ptr %status) {
start:
  %path = alloca [1024 x i8]
  %entry = call ptr @find(ptr %status, i32 $TWIN)
  %is_new = icmp eq ptr %entry, null
  br i1 %is_new, label %open, label %known
known:
  %twin = call i32 @descriptor_in(ptr %entry)
  ret i32 %twin
open:
  store i8 0, ptr %path
  $NAME_THE_DESCRIPTOR
  %writable = call i32 @system_open(ptr %path, i32 $O_RDWR_CLOEXEC, i32 0)
  %refused = icmp slt i32 %writable, 0
  br i1 %refused, label %alike, label %note
alike:
  %access = call i32 @access_of(i32 %descriptor)
  %flags = or i32 %access, $O_CLOEXEC
  %similar = call i32 @system_open(ptr %path, i32 %flags, i32 0)
  br label %note
note:
  %new = phi i32 [%writable, %open], [%similar, %alike]
  call void @add(ptr %status, i32 $TWIN, i32 %new)
  ret i32 %new
}

define private i32 @access_of(i32 %descriptor) {
  %flags = call i32 (i32, i32, ...) @system_fcntl(i32 %descriptor, i32 $F_GETFL)
  %access = and i32 %flags, $O_ACCMODE
  ret i32 %access
}

; The table. A free entry is all zeros, and so is every one from @count on.

define private ptr @find(ptr %status, i32 %role) {
start:
  %device = load i32, ptr %status
  %inode_at = getelementptr i64, ptr %status, i64 1
  %inode = load i64, ptr %inode_at
  %count = load i32, ptr @count
  br label %compare
compare:
  %at = phi i32 [0, %start], [%next, %onward]
  %entry = getelementptr %entry, ptr @entries, i32 %at
  %fields = load %entry, ptr %entry
  %its_inode = extractvalue %entry %fields, 0
  %its_device = extractvalue %entry %fields, 1
  %its_role = extractvalue %entry %fields, 2
  %same_inode = icmp eq i64 %its_inode, %inode
  %same_device = icmp eq i32 %its_device, %device
  %same_role = icmp eq i32 %its_role, %role
  %same_file = and i1 %same_inode, %same_device
  %same = and i1 %same_file, %same_role
  br i1 %same, label %found, label %onward
onward:
  %next = add i32 %at, 1
  %more = icmp sle i32 %next, %count
  br i1 %more, label %compare, label %none
found:
  ret ptr %entry
none:
  ret ptr null
}

define private void @add(ptr %status, i32 %role, i32 %descriptor) {
  %nothing = alloca [2 x i64]
  store [2 x i64] zeroinitializer, ptr %nothing
  %entry = call ptr @find(ptr %nothing, i32 $FREE)
  %device = load i32, ptr %status
  %inode_at = getelementptr i64, ptr %status, i64 1
  %inode = load i64, ptr %inode_at
  %with_inode = insertvalue %entry zeroinitializer, i64 %inode, 0
  %with_device = insertvalue %entry %with_inode, i32 %device, 1
  %with_role = insertvalue %entry %with_device, i32 %role, 2
  %fields = insertvalue %entry %with_role, i32 %descriptor, 3
  store %entry %fields, ptr %entry
  %count = load i32, ptr @count
  %end = getelementptr %entry, ptr @entries, i32 %count
  %is_at_end = icmp eq ptr %entry, %end
  %growth = zext i1 %is_at_end to i32
  %new_count = add i32 %count, %growth
  store i32 %new_count, ptr @count
  ret void
}

; Both give -1 for no entry, and any system call on that does nothing.

define private i32 @descriptor_in(ptr %entry) {
  %is_none = icmp eq ptr %entry, null
  br i1 %is_none, label %none, label %some
some:
  %descriptor_at = getelementptr %entry, ptr %entry, i32 0, i32 3
  %descriptor = load i32, ptr %descriptor_at
  ret i32 %descriptor
none:
  ret i32 -1
}

define private i32 @take(ptr %entry) {
  %descriptor = call i32 @descriptor_in(ptr %entry)
  %is_none = icmp eq ptr %entry, null
  br i1 %is_none, label %done, label %free
free:
  store %entry zeroinitializer, ptr %entry
  br label %done
done:
  ret i32 %descriptor
}
