mod cloud;
mod growing;
mod histories;
mod shrinking;
